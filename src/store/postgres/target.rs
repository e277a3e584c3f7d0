//! Parses a database URL, and opens sockets to its servers. No error here quotes the URL.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::{Config, Host, SslMode};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const INVALID_URL: &str = "the database URL is invalid; write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters in the password percent-encoded, and no parameter but sslmode, sslrootcert, connect_timeout, host, port or options";

pub(super) struct Target {
    pub config: Config,
    /// `None` if only connections that leave this machine use TLS.
    requires_tls: Option<bool>,
    /// The trusted certificates, if they are not the system's.
    root_certificate_path: Option<PathBuf>,
}

/// Whether `url` is valid and has a password.
pub fn has_password(url: &str) -> bool {
    Target::parse(url).is_ok_and(|target| target.config.get_password().is_some())
}

impl Target {
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let (credentials, address) = url.split_at(url.find('@').unwrap_or(0));
        // Otherwise a part of the password would be taken for the host, which errors name.
        let is_ambiguous = url.matches('@').count() > 1 || credentials.contains("password=");
        if is_ambiguous || !(url.starts_with("postgres://") || url.starts_with("postgresql://")) {
            return Err(INVALID_URL);
        }
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        let (mut requires_tls, mut root_certificate_path, mut others) = (None, None, Vec::new());
        // tokio-postgres leaves verification to its caller, and refuses these values.
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "disable")) => requires_tls = Some(false),
                Some(("sslmode", "require" | "verify-ca" | "verify-full")) => {
                    requires_tls = Some(true)
                }
                Some(("sslmode", "allow" | "prefer")) => {}
                Some(("sslrootcert", value)) => {
                    let path = percent_decode_str(value).decode_utf8().map_err(|_| INVALID_URL)?;
                    root_certificate_path = (path != "system").then(|| PathBuf::from(&*path));
                    requires_tls.get_or_insert(true);
                }
                _ => others.push(pair),
            }
        }
        let url = format!("{credentials}{address}?{}", others.join("&"));
        let mut config: Config = url.parse().map_err(|_| INVALID_URL)?;
        if config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty() {
            return Err(INVALID_URL);
        }
        config.application_name("countersign");
        Ok(Self { config, requires_tls, root_certificate_path })
    }

    /// Lists the servers to try, in order.
    pub fn list_servers(&self) -> impl Iterator<Item = (&Host, u16)> {
        let ports = self.config.get_ports();
        self.config.get_hosts().iter().enumerate().map(|(index, host)| {
            (host, ports.get(index).or(ports.last()).copied().unwrap_or(DEFAULT_PORT))
        })
    }

    pub fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(DEFAULT_CONNECT_TIMEOUT)
    }

    /// Opens a socket to one server, and returns it with the TLS mode for it.
    pub fn open_socket(&self, host: &Host, port: u16) -> io::Result<(OwnedFd, SslMode)> {
        let name = match host {
            Host::Tcp(name) => name,
            Host::Unix(directory) => {
                let stream = UnixStream::connect(directory.join(format!(".s.PGSQL.{port}")))?;
                return Ok((stream.into(), SslMode::Disable));
            }
        };
        let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in (&**name, port).to_socket_addrs()? {
            result = result.or_else(|_| {
                let stream = TcpStream::connect_timeout(&address, self.connect_timeout())?;
                stream.set_nodelay(true)?;
                Ok((stream.into(), self.select_tls_mode(address)))
            });
        }
        result
    }

    fn select_tls_mode(&self, address: SocketAddr) -> SslMode {
        match self.requires_tls.unwrap_or(!address.ip().is_loopback()) {
            true => SslMode::Require,
            false => SslMode::Disable,
        }
    }

    /// Builds a configuration that verifies the server's certificate and name. A relative
    /// `sslrootcert` is resolved against `directory`.
    pub fn build_tls_config(
        &self,
        mode: SslMode,
        directory: &Path,
    ) -> Result<ClientConfig, String> {
        #[expect(deprecated, reason = "ring builds with a C compiler alone")]
        let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let mut roots = RootCertStore::empty();
        let builder = match &self.root_certificate_path {
            _ if mode == SslMode::Disable => builder.with_root_certificates(roots),
            None => builder.with_platform_verifier().map_err(|error| error.to_string())?,
            Some(path) => {
                let certificates: Vec<_> = CertificateDer::pem_file_iter(directory.join(path))
                    .and_then(Iterator::collect)
                    .map_err(|error| {
                        format!("`sslrootcert` {} cannot be read: {error}", path.display())
                    })?;
                roots.add_parsable_certificates(certificates);
                builder.with_root_certificates(roots)
            }
        };
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_that_leaves_the_machine_uses_tls_unless_the_url_disables_it() {
        let [local, remote] =
            ["127.0.0.1:5432", "192.0.2.1:5432"].map(|text| text.parse().unwrap());
        for (query, expected) in [
            ("", [SslMode::Disable, SslMode::Require]),
            ("?sslmode=prefer", [SslMode::Disable, SslMode::Require]),
            ("?sslmode=verify-full", [SslMode::Require, SslMode::Require]),
            ("?sslrootcert=ca.pem", [SslMode::Require, SslMode::Require]),
            ("?sslrootcert=ca.pem&sslmode=disable", [SslMode::Disable, SslMode::Disable]),
        ] {
            let target = Target::parse(&format!("postgres://user@host/name{query}")).unwrap();
            assert_eq!([local, remote].map(|address| target.select_tls_mode(address)), expected);
        }
    }

    #[test]
    fn no_part_of_a_password_becomes_a_host() {
        for url in ["postgres://user:a@b@host/name", "postgres://host/name?password=a@b", "a:b@c"] {
            assert_eq!(Target::parse(url).err(), Some(INVALID_URL), "{url}");
        }
        let target = Target::parse("postgres://user:a?b/c%40@one:1,two/name").unwrap();
        assert_eq!(target.config.get_password(), Some(&b"a?b/c@"[..]));
        assert_eq!(target.list_servers().map(|(_, port)| port).collect::<Vec<_>>(), [1, 5432]);
    }
}
