//! The Merkle tree of RFC 6962: its hashes, and which subtrees make up a proof.

use std::ops::Range;

use crate::kernel::Digest;

/// The indexes of the leaves of a subtree.
pub type Subtree = Range<u64>;

pub fn hash_leaf(parts: [&[u8]; 2]) -> Digest {
    Digest::from_parts(&[&[0], parts[0], parts[1]])
}

pub fn hash_node(left: Digest, right: Digest) -> Digest {
    Digest::from_parts(&[&[1], &left.0, &right.0])
}

/// Computes the root of the tree whose leaves have these `hashes`.
pub fn compute_root(hashes: &[Digest]) -> Digest {
    match hashes {
        [] => Digest::from_parts(&[]),
        [only] => *only,
        _ => {
            let (left, right) = hashes.split_at(hashes.len().next_power_of_two() / 2);
            hash_node(compute_root(left), compute_root(right))
        }
    }
}

/// Returns the two children of `tree`, unless it has fewer than two leaves.
pub fn split(tree: &Subtree) -> Option<(Subtree, Subtree)> {
    let left_size = 1 << tree.end.checked_sub(tree.start)?.checked_sub(1)?.checked_ilog2()?;
    Some((tree.start..tree.start + left_size, tree.start + left_size..tree.end))
}

/// Descends from the root of a tree of `size` leaves towards leaf `index`, until `is_target` holds
/// or a leaf is reached. Returns that subtree, and the siblings on the path from it to the root.
fn descend(size: u64, index: u64, is_target: impl Fn(&Subtree) -> bool) -> (Subtree, Vec<Subtree>) {
    let (mut tree, mut siblings) = (0..size, Vec::new());
    while !is_target(&tree)
        && let Some((left, right)) = split(&tree)
    {
        let sibling;
        (tree, sibling) = if left.contains(&index) { (left, right) } else { (right, left) };
        siblings.push(sibling);
    }
    siblings.reverse();
    (tree, siblings)
}

/// Lists the subtrees whose hashes prove that leaf `index` is in the tree of `size` leaves.
pub fn list_inclusion_subtrees(index: u64, size: u64) -> Vec<Subtree> {
    descend(size, index, |_| false).1
}

/// Lists the subtrees whose hashes prove that the tree of `new_size` leaves extends that of `old_size`.
pub fn list_consistency_subtrees(old_size: u64, new_size: u64) -> Vec<Subtree> {
    let Some(last_index) = old_size.checked_sub(1) else { return Vec::new() };
    let (shared, siblings) = descend(new_size, last_index, |tree| tree.end == old_size);
    // If the shared subtree is the whole old tree, the verifier has its hash.
    (shared.start > 0).then_some(shared).into_iter().chain(siblings).collect()
}

/// Whether `proof` shows that leaf `index` has the hash `leaf` in the tree with this size and root.
pub fn verify_inclusion(
    (index, leaf): (u64, Digest),
    proof: &[Digest],
    (size, root): (u64, Digest),
) -> bool {
    let subtrees = list_inclusion_subtrees(index, size);
    let join = |hash, (subtree, sibling): (&Subtree, &Digest)| match subtree.start > index {
        true => hash_node(hash, *sibling),
        false => hash_node(*sibling, hash),
    };
    index < size
        && subtrees.len() == proof.len()
        && subtrees.iter().zip(proof).fold(leaf, join) == root
}

/// Whether `proof` shows that the new tree starts with the leaves of the old one.
pub fn verify_consistency(
    (old_size, old_root): (u64, Digest),
    (new_size, new_root): (u64, Digest),
    proof: &[Digest],
) -> bool {
    let subtrees = list_consistency_subtrees(old_size, new_size);
    if old_size > new_size || subtrees.len() != proof.len() {
        return false;
    }
    if old_size == 0 {
        return old_root == compute_root(&[]) && (new_size > 0 || new_root == old_root);
    }
    let mut steps = subtrees.iter().zip(proof.iter().copied()).peekable();
    let shared = steps.next_if(|(subtree, _)| subtree.end == old_size);
    let start = shared.map_or(old_root, |(_, hash)| hash);
    let roots = steps.fold((start, start), |(old, new), (subtree, sibling)| {
        match subtree.start >= old_size {
            true => (old, hash_node(new, sibling)),
            false => (hash_node(sibling, old), hash_node(sibling, new)),
        }
    });
    roots == (old_root, new_root)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash_subtrees(leaves: &[Digest], subtrees: Vec<Subtree>) -> Vec<Digest> {
        let hash = |tree: Subtree| compute_root(&leaves[tree.start as usize..tree.end as usize]);
        subtrees.into_iter().map(hash).collect()
    }

    #[test]
    fn the_root_is_that_of_the_certificate_transparency_vector() {
        let inputs = [
            "",
            "00",
            "10",
            "2021",
            "3031",
            "40414243",
            "5051525354555657",
            "606162636465666768696a6b6c6d6e6f",
        ];
        let leaves = inputs.map(|input| hash_leaf([&hex::decode(input).unwrap(), &[]]));
        assert_eq!(
            compute_root(&leaves).to_string(),
            "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"
        );
    }

    #[test]
    fn proofs_have_the_nodes_of_the_example_in_rfc_6962() {
        assert_eq!(list_inclusion_subtrees(0, 7), [1..2, 2..4, 4..7]);
        assert_eq!(list_inclusion_subtrees(3, 7), [2..3, 0..2, 4..7]);
        assert_eq!(list_inclusion_subtrees(4, 7), [5..6, 6..7, 0..4]);
        assert_eq!(list_inclusion_subtrees(6, 7), [4..6, 0..4]);
        assert_eq!(list_consistency_subtrees(3, 7), [2..3, 3..4, 0..2, 4..7]);
        assert_eq!(list_consistency_subtrees(4, 7), Vec::from_iter(Some(4..7)));
        assert_eq!(list_consistency_subtrees(6, 7), [4..6, 6..7, 0..4]);
    }

    #[test]
    fn a_proof_verifies_for_its_own_leaves_only() {
        let leaves: Vec<Digest> = (0..18).map(|index| hash_leaf([&[index], &[]])).collect();
        let get_head = |size: u64| (size, compute_root(&leaves[..size as usize]));
        for (size, index) in (1..=18).flat_map(|size| (0..size).map(move |index| (size, index))) {
            let (head, leaf) = (get_head(size), leaves[index as usize]);
            let proof = hash_subtrees(&leaves, list_inclusion_subtrees(index, size));
            assert!(verify_inclusion((index, leaf), &proof, head));
            assert!(!verify_inclusion((index + 1, leaf), &proof, head));
            assert!(!verify_inclusion((index, Digest::default()), &proof, head));
            for old_size in [index, size] {
                let proof = hash_subtrees(&leaves, list_consistency_subtrees(old_size, size));
                assert!(verify_consistency(get_head(old_size), head, &proof));
                assert!(!verify_consistency((old_size, Digest::default()), head, &proof));
                let forked = (size, Digest::default());
                assert!(old_size == 0 || !verify_consistency(get_head(old_size), forked, &proof));
            }
            assert!(!verify_consistency(head, get_head(index), &[]));
        }
    }
}
