//! An HTTP proxy for the hosts in the list. It never looks inside a tunnel.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::Uri;
use tokio::time::timeout;

use super::names::NameResolver;
use super::peer::Peer;
use super::service::Arrival;
use super::{RelayState, upstream, wire};
use model::ContactOutcome::{Reached, Refused, Unreachable};
use model::network::plain_host;

const LONGEST_HEAD: usize = 64 << 10;
/// How long one of a host's addresses may take to answer, before the next is tried.
const PATIENCE: Duration = Duration::from_secs(30);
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

/// The lines up to the first empty one. What follows them stays in the socket.
async fn read_head(peer: &Peer) -> io::Result<Vec<u8>> {
    let is_whole = |head: &[u8]| head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n");
    let (mut head, mut buffer) = (Vec::new(), vec![0; 1024]);
    while !is_whole(&head) {
        let (start, count) = (head.len(), peer.peek(&mut buffer).await?);
        if count == 0 || start >= LONGEST_HEAD {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        head.extend_from_slice(&buffer[..count]);
        if let Some(end) = (start..head.len()).find(|&end| is_whole(&head[..end])) {
            head.truncate(end);
        }
        peer.consume(&mut buffer[..head.len() - start])?;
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

async fn answer(inside: Peer, status: &str, text: &str) {
    let text = format!("sealrun: {text}\n");
    let size = text.len();
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n");
    inside.send_all((head + &text).as_bytes()).await;
    inside.half_close();
    // A client that was reset while it sent its body would never read the answer.
    let mut buffer = vec![0; 16 << 10];
    while let Ok(count @ 1..) = inside.peek(&mut buffer).await
        && inside.consume(&mut buffer[..count]).is_ok()
    {
        tokio::task::yield_now().await;
    }
    inside.close();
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

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<Peer> {
    let mut cause = io::ErrorKind::NotFound.into();
    for address in addresses {
        cause = match timeout(PATIENCE, Peer::connect(address)).await {
            Ok(Ok(server)) => return Ok(server),
            Ok(Err(cause)) => cause,
            Err(elapsed) => elapsed.into(),
        };
    }
    Err(cause)
}

/// Connects, and sends the request on. Returns None if the host has only local addresses, which
/// an entry with a wildcard does not allow.
async fn open(
    request: &ProxyRequest,
    may_be_local: bool,
    names: &NameResolver,
) -> io::Result<Option<Peer>> {
    let ProxyRequest { method, target, host, port, headers, .. } = request;
    let is_tunnel = method == "CONNECT";
    let upstream = upstream::proxy_for(if is_tunnel { "https" } else { "http" }, host, *port);
    let mut found = match upstream.as_ref().map(|proxy| proxy.uri()) {
        Some(proxy) => {
            names
                .addresses(proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(80))
                .await?
        }
        None => names.addresses(host, *port).await?,
    };
    found.retain(|address| may_be_local || upstream.is_some() || !is_local(address.ip()));
    if found.is_empty() {
        return Ok(None);
    }
    let outside = connect(found).await?;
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
    outside.send_all(&head).await;
    if is_tunnel {
        let reply = String::from_utf8_lossy(&read_head(&outside).await?).into_owned();
        if !reply.split(' ').nth(1).is_some_and(|status| status.starts_with('2')) {
            let line = reply.lines().next().unwrap_or_default();
            return Err(io::Error::other(format!("your own proxy answered {line}")));
        }
    }
    Ok(Some(outside))
}

pub async fn serve(arrival: Arrival, state: &RelayState) {
    let Ok(head) = read_head(&arrival.client).await else { return };
    let Some(request) = parse(&head) else {
        let text = "this proxy takes CONNECT, and requests for http:// addresses";
        return answer(arrival.client, "400 Bad Request", text).await;
    };
    let (host, port) = (&request.host, request.port);
    let contact = state.contacts.begin(host, port);
    let entries = state.openings.allowing(host, port);
    let may_be_local =
        entries.iter().any(|name| !name.contains('*') || name.ends_with(".localhost"));
    let opened = if entries.is_empty() {
        Ok(None)
    } else {
        arrival.wait_for(open(&request, may_be_local, &state.names), || 0).await
    };
    let inside = arrival.client;
    match opened {
        Ok(Some(outside)) => {
            contact.settle(Reached);
            if request.method == "CONNECT" {
                inside.send_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
            }
            // Some servers take the end of the stream for a client that has gone, so the end of the
            // body is not passed on as one.
            wire::join(inside, outside, request.body_length, &arrival.suite_ended).await;
        }
        Ok(None) => {
            contact.settle(Refused);
            let text = format!("`network` in sealrun.toml does not list {host}");
            answer(inside, "403 Forbidden by sealrun", &text).await;
        }
        Err(cause) => {
            contact.settle(Unreachable);
            answer(inside, "502 Bad Gateway", &format!("cannot reach {host}: {cause}")).await;
        }
    }
}
