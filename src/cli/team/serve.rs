//! `serve`.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use crate::api::{Server, TransportSecurity};
use crate::cli::{ExitStatus, Failure, Options};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The address and port; port 0 picks one. Any but a loopback address needs TLS or a proxy
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7340", value_parser = parse_address)]
    listen: SocketAddr,
    /// The server's certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front provides TLS, and is the only way to this address
    #[arg(long, conflicts_with = "tls_cert")]
    behind_proxy: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or("give an address and a port, such as 127.0.0.1:7340")
}

pub(super) fn run(options: &Options, arguments: Arguments) -> Result<ExitStatus, Failure> {
    let protection = match arguments.tls_cert.zip(arguments.tls_key) {
        Some((certificate, key)) => TransportSecurity::Tls { certificate, key },
        None if arguments.behind_proxy => TransportSecurity::Proxy,
        None => TransportSecurity::Loopback,
    };
    let server = Server::bind(&options.open_workspace()?, arguments.listen, &protection)
        .map_err(Failure::cannot_run)?;
    writeln!(io::stdout(), "listening on {}", server.url)?;
    server.run();
    Ok(ExitStatus::Done)
}
