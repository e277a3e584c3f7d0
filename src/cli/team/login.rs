//! `login` and `logout`.

use std::io::{self, Write};

use crate::api::LoginEndpoint;
use crate::api::oidc::{DeviceAuthorization, SessionFile};
use crate::cli::failure::print_message;
use crate::cli::options::create_session_file_error;
use crate::cli::{ExitStatus, Failure, Options};
use crate::text;

fn locate_session(options: &Options) -> Result<(&str, SessionFile), Failure> {
    let url = options.server.as_deref();
    let url =
        url.ok_or_else(|| Failure::cannot_run("This command needs --server URL. Nothing ran."))?;
    Ok((url, SessionFile::locate(url).map_err(Failure::cannot_run)?))
}

pub(super) fn run_login(options: &Options) -> Result<ExitStatus, Failure> {
    let (url, file) = locate_session(options)?;
    let to_file_error = |error| create_session_file_error(&file, &error);
    let to_refusal = |cause| {
        Failure::refused(format!(
            "You are not signed in: {cause}. Run `countersign login` again, or ask the administrator."
        ))
    };
    let runtime = crate::runtime::get_handle().map_err(Failure::cannot_run)?;
    let endpoint =
        LoginEndpoint::new(url, options.server_ca.as_deref()).map_err(Failure::cannot_run)?;
    let parameters = runtime.block_on(endpoint.fetch_parameters()).map_err(Failure::cannot_run)?;
    let authorization =
        runtime.block_on(DeviceAuthorization::request(parameters)).map_err(to_refusal)?;
    writeln!(
        io::stdout(),
        "To sign in to {}, open this page in a browser:\n\n    {}\n\nEnter or confirm the code {}",
        text::show(url),
        authorization.verification_url,
        authorization.user_code
    )?;
    let mut session = runtime.block_on(authorization.wait_for_approval()).map_err(to_refusal)?;
    let identity =
        runtime.block_on(endpoint.sign_in(session.id_token())).map_err(Failure::refused)?;
    session.server_ca = options.server_ca.as_ref().and_then(|path| std::path::absolute(path).ok());
    file.lock().and_then(|file| file.write(&session)).map_err(to_file_error)?;
    let [id, tenant] = [&identity.id, &identity.tenant].map(|value| text::show(value));
    writeln!(io::stdout(), "Signed in as {id}, in the tenant {tenant}.")?;
    if !session.is_renewable() {
        print_message(
            "warning: the provider issued no refresh token, so this sign-in ends with its ID token",
        );
    }
    if std::env::var_os("COUNTERSIGN_TOKEN").is_some() {
        print_message(
            "warning: COUNTERSIGN_TOKEN is set, and commands use it instead of this sign-in",
        );
    }
    Ok(ExitStatus::Done)
}

pub(super) fn run_logout(options: &Options) -> Result<ExitStatus, Failure> {
    let (url, file) = locate_session(options)?;
    let to_file_error = |error| create_session_file_error(&file, &error);
    let locked_file = file.lock().map_err(to_file_error)?;
    let Some(session) = file.read().map_err(to_file_error)? else {
        print_message(&format!("You are not signed in to {}.", text::show(url)));
        return Ok(ExitStatus::Done);
    };
    locked_file.delete().map_err(to_file_error)?;
    let runtime = crate::runtime::get_handle().map_err(Failure::cannot_run)?;
    if let Err(cause) = runtime.block_on(session.revoke_refresh_token()) {
        print_message(&format!("warning: the refresh token is deleted, but not revoked: {cause}"));
    }
    print_message(&format!(
        "Signed out of {}. Your agents' tokens are not revoked.",
        text::show(url)
    ));
    Ok(ExitStatus::Done)
}
