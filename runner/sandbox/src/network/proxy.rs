//! An HTTP proxy for the hosts in the list. It never looks inside a tunnel.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};

use http::Uri;

use super::{RelayState, connect, forward, upstream};
use model::ContactOutcome::{Reached, Refused, Unreachable};
use model::network::plain_host;

const LONGEST_HEAD: u64 = 64 << 10;
/// The headers that are about the connection to the proxy.
const CONNECTION_HEADERS: [&str; 4] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization"];

struct ProxyRequest {
    method: String,
    target: Uri,
    host: String,
    port: u16,
    /// The lines to pass on.
    headers: Vec<u8>,
    /// None if what follows the head is a stream.
    body_length: Option<u64>,
}

/// The lines up to the first empty one.
fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut head, mut stream) = (Vec::new(), stream.take(LONGEST_HEAD));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

fn parse(head: &[u8]) -> Option<ProxyRequest> {
    let mut slots = [httparse::EMPTY_HEADER; 128];
    let mut parsed = httparse::Request::new(&mut slots);
    parsed.parse(head).ok().filter(httparse::Status::is_complete)?;
    let (method, target) = (parsed.method?.to_owned(), parsed.path?.parse::<Uri>().ok()?);
    let is_tunnel = method == "CONNECT";
    if !is_tunnel && target.scheme_str()? != "http" {
        return None;
    }
    let port = if is_tunnel { target.port_u16()? } else { target.port_u16().unwrap_or(80) };
    let value = |name: &str| {
        Some(parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value)
    };
    let body_length = match value("content-length") {
        _ if is_tunnel || value("transfer-encoding").is_some() => None,
        Some(digits) => Some(str::from_utf8(digits).ok()?.trim().parse().ok()?),
        None => Some(0),
    };
    let mut headers = Vec::new();
    for header in parsed.headers.iter() {
        if !CONNECTION_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
            headers.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    Some(ProxyRequest {
        host: plain_host(target.host()?),
        method,
        target,
        port,
        headers,
        body_length,
    })
}

fn answer(mut inside: &TcpStream, status: &str, text: &str) -> io::Result<()> {
    let text = format!("sealrun: {text}\n");
    let size = text.len();
    write!(inside, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n{text}")
}

/// Whether this is the host itself or its own link, where a cloud keeps its credentials.
fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_loopback() || address.is_link_local() || address.is_unspecified()
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified()
        }
    }
}

fn addresses(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect())
}

/// Connects, and sends the request on. Returns None if the host has only local addresses, which
/// an entry with a wildcard does not allow.
fn open(request: &ProxyRequest, may_be_local: bool) -> io::Result<Option<BufReader<TcpStream>>> {
    let ProxyRequest { method, target, host, port, headers, .. } = request;
    let is_tunnel = method == "CONNECT";
    let upstream = upstream::proxy_for(if is_tunnel { "https" } else { "http" }, host, *port);
    let mut found = match upstream.as_ref().map(|proxy| proxy.uri()) {
        Some(proxy) => addresses(proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(80))?,
        None => addresses(host, *port)?,
    };
    found.retain(|address| may_be_local || upstream.is_some() || !is_local(address.ip()));
    if found.is_empty() {
        return Ok(None);
    }
    let mut outside = BufReader::new(connect(found)?);
    if is_tunnel && upstream.is_none() {
        return Ok(Some(outside));
    }
    let path = target.path_and_query().map_or("/", |path| path.as_str());
    let place = if upstream.is_some() { target.to_string() } else { path.to_owned() };
    let mut head = [format!("{method} {place} HTTP/1.1\r\n").as_bytes(), headers].concat();
    if let Some(credentials) = upstream.as_ref().and_then(|proxy| proxy.basic_auth()) {
        head.extend([b"Proxy-Authorization: ", credentials.as_bytes(), b"\r\n"].concat());
    }
    // A second request on this connection could be for another host.
    head.extend_from_slice(if is_tunnel { b"\r\n" } else { b"Connection: close\r\n\r\n" });
    outside.get_mut().write_all(&head)?;
    if is_tunnel {
        let reply = String::from_utf8_lossy(&read_head(&mut outside)?).into_owned();
        if !reply.split(' ').nth(1).is_some_and(|status| status.starts_with('2')) {
            let line = reply.lines().next().unwrap_or_default();
            return Err(io::Error::other(format!("your own proxy answered {line}")));
        }
    }
    Ok(Some(outside))
}

/// An error here means that the suite has closed the connection.
pub fn serve(inside: TcpStream, state: &RelayState) -> io::Result<()> {
    let mut from_inside = BufReader::new(&inside);
    let Some(request) = parse(&read_head(&mut from_inside)?) else {
        let text = "this proxy takes CONNECT, and requests for http:// addresses";
        return answer(&inside, "400 Bad Request", text);
    };
    let (host, port) = (&request.host, request.port);
    let entries = state.openings.allowing(host, port);
    let may_be_local =
        entries.iter().any(|name| !name.contains('*') || name.ends_with(".localhost"));
    let opened = if entries.is_empty() { Ok(None) } else { open(&request, may_be_local) };
    let outside = match opened {
        Ok(Some(outside)) => outside,
        Ok(None) => {
            state.note(host, port, Refused);
            let text = format!("`network` in sealrun.toml does not list {host}");
            return answer(&inside, "403 Forbidden by sealrun", &text);
        }
        Err(cause) => {
            state.note(host, port, Unreachable);
            return answer(&inside, "502 Bad Gateway", &format!("cannot reach {host}: {cause}"));
        }
    };
    state.note(host, port, Reached);
    if request.method == "CONNECT" {
        (&inside).write_all(&[b"HTTP/1.1 200 OK\r\n\r\n", outside.buffer()].concat())?;
    }
    match request.body_length {
        None => forward(from_inside, &inside, outside.get_ref()),
        // Some servers take the end of the stream for a client that has gone, so it comes only then.
        Some(length) => forward(
            from_inside.take(length).chain(UntilClosed(&inside)),
            &inside,
            outside.get_ref(),
        ),
    }
    Ok(())
}

/// Gives nothing, and ends when the stream does.
struct UntilClosed<'a>(&'a TcpStream);

impl Read for UntilClosed<'_> {
    fn read(&mut self, _buffer: &mut [u8]) -> io::Result<usize> {
        io::copy(&mut self.0, &mut io::sink()).map(|_| 0)
    }
}
