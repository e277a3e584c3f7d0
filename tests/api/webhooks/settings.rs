//! What `check` says about `[[webhooks]]`.

use crate::mock_receiver::{SECRET, append_webhook};
use crate::support::TestWorkspace;

#[test]
fn check_explains_each_invalid_setting_and_quotes_no_credential() {
    let workspace = TestWorkspace::new();
    let original = workspace.read_file("countersign.toml");
    workspace.write_file("valid", SECRET);
    workspace.write_file("short", "whsec_confidential");
    workspace.write_file("address", "confidential");
    let (url, secret) = ("url = 'http://127.0.0.1:1/confidential'", "secret.file = 'valid'");
    for (table, exit_code, expected) in [
        (url.to_owned(), 1, "needs a `secret`"),
        (format!("{url}\nsecret = 'whsec_confidential'"), 1, "is a credential"),
        (format!("{url}\nsecret.file = 'short'"), 1, "24 to 64 bytes"),
        (format!("url.file = 'address'\n{secret}"), 1, "is not a URL"),
        (format!("url = 'http://hooks.invalid/confidential'\n{secret}"), 1, "use https"),
        (format!("url = 'http://a:confidential@127.0.0.1'\n{secret}"), 1, "a password"),
        (format!("{url}\nformat = 'slack'"), 1, "needs a `tenant`"),
        (format!("{url}\n{secret}\nevents = ['request.pendng']"), 1, "request.pending"),
        (format!("{url}\n{secret}\nevents = []"), 1, "`events` is empty"),
        (format!("{url}\n{secret}\nname = 'a b'"), 1, "`name` must be"),
        (format!("{url}\n{secret}\n[[webhooks]]\n{url}\n{secret}"), 1, "its own `name`"),
        (format!("{url}\nsecret.file = 'absent'"), 0, "`absent` cannot be read"),
        (format!("{url}\n{secret}"), 0, "every tenant's requests"),
        (format!("{url}\n{secret}\ntenant = 'tenant-c'"), 0, "no person"),
    ] {
        workspace.write_file("countersign.toml", &original);
        append_webhook(&workspace, &table);
        let output = workspace.run(&["check"], "");
        output.assert_failure(exit_code, expected);
        assert!(!output.stderr.contains("confidential"), "{output:?}");
    }
}
