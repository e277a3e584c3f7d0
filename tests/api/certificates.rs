//! The renewal of the server's TLS certificate.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::fixture::ServerFixture;
use crate::remote::run_remote_command;
use crate::support::{ASSISTANT, TestWorkspace, build_note, wait_until};

/// Writes a new self-signed pair as `cert.pem` and `key.pem`, and the certificate as `ca.pem`.
fn write_pair(directory: &Path) {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::create_dir(directory).unwrap();
    fs::write(directory.join("cert.pem"), pair.cert.pem()).unwrap();
    fs::write(directory.join("ca.pem"), pair.cert.pem()).unwrap();
    fs::write(directory.join("key.pem"), pair.signing_key.serialize_pem()).unwrap();
}

/// Whether a client that trusts only `ca.pem` in `directory` can call the server.
fn is_served(fixture: &ServerFixture, directory: &Path) -> bool {
    let authority = directory.join("ca.pem");
    let arguments = ["submit", "--server-ca", authority.to_str().unwrap()];
    let input = build_note("k", "case-204", "Over TLS.").to_string();
    run_remote_command(fixture, ASSISTANT, &arguments, &input).exit_code == 0
}

fn wait_for_log_count(fixture: &ServerFixture, event: &str, count: usize) {
    wait_until(event, || (fixture.read_log().matches(event).count() >= count).then_some(()));
}

#[test]
fn a_renewed_certificate_is_served_and_an_invalid_pair_keeps_the_previous_one() {
    let workspace = TestWorkspace::new();
    let [first, second, third, live, new_link] = ["first", "second", "third", "live", "new-link"]
        .map(|name| workspace.scratch_directory().join(name));
    [&first, &second, &third].into_iter().for_each(|directory| write_pair(directory));
    symlink(&first, &live).unwrap();
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| live.join(name).to_str().unwrap().to_owned());
    let fixture = ServerFixture::start(workspace, &["--tls-cert", &certificate, "--tls-key", &key]);
    assert!(is_served(&fixture, &first));

    // Kubernetes replaces the symlink of a directory.
    symlink(&second, &new_link).unwrap();
    fs::rename(&new_link, &live).unwrap();
    wait_for_log_count(&fixture, "certificate-reloaded", 1);
    assert!(is_served(&fixture, &second) && !is_served(&fixture, &first));

    // A partial certificate, and then a complete one that does not match the key.
    let renewed = fs::read(third.join("cert.pem")).unwrap();
    for (index, bytes) in [&renewed[..renewed.len() / 2], &renewed].into_iter().enumerate() {
        fs::write(&certificate, bytes).unwrap();
        wait_for_log_count(&fixture, "certificate-rejected", index + 1);
        assert!(is_served(&fixture, &second));
    }
    fs::remove_file(&key).unwrap();
    wait_for_log_count(&fixture, "certificate-rejected", 3);
    assert!(is_served(&fixture, &second));

    // certbot makes each file a symlink.
    symlink(third.join("key.pem"), &key).unwrap();
    wait_for_log_count(&fixture, "certificate-reloaded", 2);
    assert!(is_served(&fixture, &third));
}
