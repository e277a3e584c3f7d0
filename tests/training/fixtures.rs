//! Checks that the repository's snapshots and SVG images match its scripts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use countersign::training::Script;

const OUTDATED_MESSAGE: &str = "is out of date. If the change is intended, run fixtures/update.sh";

pub fn list_files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension() == Some(extension.as_ref())).collect();
    paths.sort();
    paths
}

#[test]
fn every_snapshot_and_picture_is_current() {
    let (scripts, mut pictures) = (list_files("fixtures/sessions", "play"), BTreeMap::new());
    assert!(scripts.len() >= 12);
    for path in &scripts {
        let result = Script::load(path).unwrap().play(None);
        let recording =
            result.unwrap_or_else(|failure| panic!("{path:?}, {failure}\n{}", failure.screen));
        let stored = fs::read_to_string(path.with_extension("snap")).unwrap_or_default();
        if let Some(difference) = recording.diff_snapshot(&stored) {
            panic!("The snapshot of {path:?} {OUTDATED_MESSAGE}.\n{difference}");
        }
        pictures.extend(recording.render_svgs(path.file_stem().unwrap().to_str().unwrap()));
    }
    for path in list_files("docs/pictures", "svg") {
        let rendered = pictures.get(path.file_name().unwrap().to_str().unwrap());
        let rendered = rendered.unwrap_or_else(|| panic!("No script makes {path:?}."));
        assert!(
            *rendered == fs::read_to_string(&path).unwrap().replace('\r', ""),
            "{path:?} {OUTDATED_MESSAGE}."
        );
    }
    for path in list_files("fixtures/sessions", "snap") {
        assert!(scripts.contains(&path.with_extension("play")), "{path:?} has no script.");
    }
}
