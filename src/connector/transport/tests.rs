//! Each test acts as the server, or the proxy, on a loopback socket.

use std::pin::pin;

use futures_util::FutureExt;
use http::Method;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);
const OK_RESPONSE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

async fn bind_listener() -> (TcpListener, Url) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/a?b=c#d", listener.local_addr().unwrap()).parse().unwrap();
    (listener, url)
}

async fn accept_stream(listener: &TcpListener) -> TcpStream {
    listener.accept().await.unwrap().0
}

/// Reads a request without a body, writes `response`, and returns the request in lower case.
async fn respond(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), response: &str) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().to_ascii_lowercase().into());
    }
    stream.write_all(response.as_bytes()).await.unwrap();
    head
}

async fn fetch_body(transport: &Transport, url: &Url) -> Result<Vec<u8>, SendError> {
    Ok(transport.fetch(Request::new(Method::GET, url.clone()), TIMEOUT, usize::MAX).await?.1)
}

/// Serves one request on a new connection, and returns the server's end of it.
async fn complete_first_exchange(
    transport: &Transport,
    (listener, url): &(TcpListener, Url),
    response: &str,
) -> (TcpStream, Response) {
    let serve = async {
        let mut stream = accept_stream(listener).await;
        respond(&mut stream, response).await;
        stream
    };
    let send = transport.send(Request::new(Method::GET, url.clone()), TIMEOUT);
    let (stream, response) = tokio::join!(serve, send);
    (stream, response.unwrap())
}

fn create_proxied_transport(url: &Url, proxy: &Url, root_certificates: RootCertStore) -> Transport {
    let proxy = format!("http://name:secret@{}", proxy.authority());
    let proxies = Matcher::builder().all(proxy).build_lossy();
    let dialer = Dialer::with_proxies(url, Some(root_certificates), TIMEOUT, &proxies).unwrap();
    Transport { dialer, pool: Arc::default() }
}

#[tokio::test]
async fn a_connection_is_reused_only_within_the_idle_time_that_the_caller_accepts() {
    let server = bind_listener().await;
    let transport = Transport::new(&server.1, None, TIMEOUT).unwrap();
    // The body is not read, but it has arrived.
    let (mut stream, response) = complete_first_exchange(&transport, &server, OK_RESPONSE).await;
    drop(response);
    assert!(transport.pool.take(Duration::ZERO).is_none());
    let (head, body) =
        tokio::join!(respond(&mut stream, OK_RESPONSE), fetch_body(&transport, &server.1));
    assert_eq!(body.unwrap(), b"ok");
    assert!(head.starts_with("get /a?b=c http/1.1\r\n"), "{head}");
    assert!(head.contains(&format!("\r\nhost: {}\r\n", server.1.authority())), "{head}");
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_the_server_closes_it_or_sends_on_it() {
    for unsolicited in ["", "HTTP/1.1 408 Request Timeout\r\n\r\n"] {
        let server = bind_listener().await;
        let transport = Transport::new(&server.1, None, TIMEOUT).unwrap();
        let (mut stream, response) =
            complete_first_exchange(&transport, &server, OK_RESPONSE).await;
        drop(response);
        match unsolicited {
            "" => stream.shutdown().await.unwrap(),
            text => stream.write_all(text.as_bytes()).await.unwrap(),
        }
        assert!(stream.read_u8().await.is_err());
        assert!(transport.pool.take(TIMEOUT).is_none());
    }
}

#[tokio::test]
async fn dropping_a_response_before_its_end_closes_the_connection() {
    let server = bind_listener().await;
    let transport = Transport::new(&server.1, None, TIMEOUT).unwrap();
    let partial = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n";
    let (mut stream, mut response) = complete_first_exchange(&transport, &server, partial).await;
    assert_eq!(response.read_chunk().await.unwrap().unwrap(), "a");
    assert!(pin!(response.read_chunk()).now_or_never().is_none());
    drop(response);
    assert!(transport.pool.take(TIMEOUT).is_none());
    assert!(stream.read_u8().await.is_err());
}

#[tokio::test]
async fn a_request_that_is_dropped_before_its_response_leaves_no_connection() {
    let (listener, url) = bind_listener().await;
    let transport = Transport::new(&url, None, TIMEOUT).unwrap();
    let mut stream = tokio::select! {
        _ = fetch_body(&transport, &url) => unreachable!("the server does not respond"),
        stream = async {
            let mut stream = accept_stream(&listener).await;
            respond(&mut stream, "").await;
            stream
        } => stream,
    };
    assert!(transport.pool.take(TIMEOUT).is_none());
    assert!(stream.read_u8().await.is_err());
}

#[tokio::test]
async fn a_truncated_body_is_an_error_and_a_large_one_arrives_whole() {
    // Its reads exceed the cooperative budget of a task.
    let body = "a".repeat(64 << 20);
    for missing_count in [0, 1] {
        let (listener, url) = bind_listener().await;
        let transport = Transport::new(&url, None, TIMEOUT).unwrap();
        let length = body.len() + missing_count;
        let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{body}");
        tokio::spawn(async move { respond(&mut accept_stream(&listener).await, &response).await });
        match fetch_body(&transport, &url).await {
            Ok(received) => assert_eq!(received.len(), length),
            Err(error) => assert!(missing_count > 0 && matches!(error, SendError::Lost(_))),
        }
    }
}

#[tokio::test]
async fn a_proxy_gets_the_whole_url_of_a_plain_request_and_its_credentials() {
    let (listener, proxy) = bind_listener().await;
    let url = "http://tickets.test:8080/a?b=c".parse().unwrap();
    let transport = create_proxied_transport(&url, &proxy, RootCertStore::empty());
    let serve = async { respond(&mut accept_stream(&listener).await, OK_RESPONSE).await };
    let (head, body) = tokio::join!(serve, fetch_body(&transport, &url));
    assert_eq!(body.unwrap(), b"ok");
    assert!(head.starts_with("get http://tickets.test:8080/a?b=c http/1.1\r\n"), "{head}");
    assert!(head.contains("proxy-authorization: basic bmftztpzzwnyzxq=\r\n"), "{head}");
}

#[tokio::test]
async fn tls_runs_in_a_tunnel_and_checks_the_name_of_the_server() {
    for (certified_name, is_accepted) in [("tickets.test", true), ("other.test", false)] {
        let identity = rcgen::generate_simple_self_signed([certified_name.to_owned()]).unwrap();
        let mut root_certificates = RootCertStore::empty();
        root_certificates.add(identity.cert.der().clone()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "ring builds with a C compiler alone")]
        let config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
        let (listener, proxy) = bind_listener().await;
        let url = "https://tickets.test/a".parse().unwrap();
        let transport = create_proxied_transport(&url, &proxy, root_certificates);
        let serve = async {
            let mut stream = accept_stream(&listener).await;
            let head = respond(&mut stream, "HTTP/1.1 200 OK\r\n\r\n").await;
            assert!(head.starts_with("connect tickets.test:443 http/1.1\r\n"), "{head}");
            assert!(head.contains("proxy-authorization: basic "), "{head}");
            let mut stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await.ok()?;
            Some(respond(&mut stream, OK_RESPONSE).await)
        };
        let (head, body) = tokio::join!(serve, fetch_body(&transport, &url));
        if is_accepted {
            assert_eq!(body.unwrap(), b"ok");
            let head = head.unwrap();
            assert!(head.starts_with("get /a http/1.1\r\n") && !head.contains("proxy"), "{head}");
        } else {
            assert!(head.is_none() && matches!(body, Err(SendError::NotSent(_))));
        }
    }
}

#[test]
fn an_error_message_has_no_link_from_a_library() {
    let error = std::io::Error::other("peer closed connection: https://example.test/manual");
    assert_eq!(crate::connector::net::describe_root_cause(&error), "peer closed connection");
}
