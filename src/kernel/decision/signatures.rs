//! Finds the answers that lack a signature which policy requires.

use crate::kernel::signature::SignatureRequirement;
use crate::kernel::{Answer, Directory};

/// Removes and returns each of `answers` that is unsigned, if a rule with `@requires_signature`
/// would ask for it. That rule may have come to match only after the answer was given.
/// `find_requirement` evaluates policy on a set of answers.
pub(super) fn remove_unsigned<'a>(
    answers: &mut Vec<&'a Answer>,
    directory: &Directory,
    find_requirement: impl Fn(&[&Answer]) -> SignatureRequirement,
) -> Vec<&'a Answer> {
    let (mut unsigned, mut index) = (Vec::new(), 0);
    while let Some(answer) = answers.get(index) {
        let kind = answer.challenge.approval_kind;
        let others: Vec<&Answer> = (answers.iter().copied().enumerate())
            .filter(|(other_index, other)| {
                *other_index < index || other.challenge.approval_kind != kind
            })
            .map(|(_, other)| other)
            .collect();
        // A rule may match without the approvals of the other kind, or only with them.
        let is_required = || {
            let earlier = answers.get(..index).unwrap_or_default();
            [earlier, &others].into_iter().any(|answers| find_requirement(answers).includes(kind))
        };
        if !is_signed(answer, directory) && is_required() {
            unsigned.push(answers.remove(index));
        } else {
            index += 1;
        }
    }
    unsigned
}

/// Whether `answer` is signed with a key that its reviewer still has.
fn is_signed(answer: &Answer, directory: &Directory) -> bool {
    let mut keys = directory.list_ssh_keys(&answer.challenge.reviewer).iter();
    keys.any(|key| Some(key.compute_id()) == answer.signing_key)
}
