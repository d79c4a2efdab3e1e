//! SSH signatures of evidence archives, as `ssh-keygen -Y` makes and checks them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use sha2::{Sha256, Sha512};
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use common::pattern::wildcard;
use common::{Error, Result, digest};
use files::OrCannot;

/// It keeps a signature that was made for another purpose, such as a commit, from counting.
const NAMESPACE: &str = "sealrun";
/// No key or signature is larger.
const LARGEST: u64 = 64 << 10;

pub fn beside(archive: &Path) -> PathBuf {
    archive.with_added_extension("sig")
}

/// The signature that lies beside `archive`, if there is one. It may be anyone's.
pub fn text_beside(archive: &Path) -> Option<String> {
    let text = armoured(&beside(archive));
    if archive.is_file() && SshSig::from_pem(&text).is_ok() { Some(text) } else { None }
}

fn hash(archive: &Path, kind: HashAlg) -> io::Result<Vec<u8>> {
    let file = File::open(archive)?;
    let (text, _) = match kind {
        HashAlg::Sha256 => digest::stream::<Sha256>(&[], file, io::sink())?,
        _ => digest::stream::<Sha512>(&[], file, io::sink())?,
    };
    hex::decode(text).map_err(io::Error::other)
}

/// The text of a key or a signature, as an editor or git may have saved it.
fn armoured(file: &Path) -> String {
    let bytes = files::head(file, LARGEST);
    common::text::without_bom(&String::from_utf8_lossy(&bytes)).trim().replace("\r\n", "\n")
}

/// Returns the signature's file.
pub fn sign(archive: &Path, key_file: &Path) -> Result<PathBuf> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::usage(format!("cannot sign with {}: {cause}", key_file.display()))
            .cure("name an SSH key, such as ~/.ssh/id_ed25519; `ssh-keygen -t ed25519` makes one")
    };
    File::open(key_file).map_err(|cause| unusable(&cause))?;
    let is_usable = |key: &PrivateKey| {
        !key.is_encrypted()
            && !matches!(key.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256)
    };
    let signature = match PrivateKey::from_openssh(armoured(key_file)).ok().filter(is_usable) {
        Some(key) => {
            let hash = hash(archive, HashAlg::Sha512).cannot_at("read", archive)?;
            let signature = key.sign_prehash(NAMESPACE, HashAlg::Sha512, &hash);
            let text = signature.and_then(|signature| signature.to_pem(LineEnding::LF));
            text.map_err(|cause| unusable(&cause))?.into_bytes()
        }
        // OpenSSH itself asks for a passphrase, and reaches an agent or a hardware key.
        None => {
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"]).arg(key_file);
            keygen.stdin(File::open(archive).cannot_at("read", archive)?).stderr(io::stderr());
            match keygen.output() {
                Ok(output) if output.status.success() => output.stdout,
                Ok(_) => return Err(unusable(&"ssh-keygen failed")),
                Err(cause) => return Err(unusable(&format!("it needs ssh-keygen: {cause}"))),
            }
        }
    };
    let file = beside(archive);
    files::write_durably(&file, &signature).cannot_at("write", &file).map(|()| file)
}

/// The keys in an allowed-signers file.
pub struct Signers(Vec<Signer>);

struct Signer {
    names: String,
    key: PublicKey,
    valid_after: Option<SystemTime>,
    valid_before: Option<SystemTime>,
    may_sign: bool,
}

/// Splits at each separator that is not between double quotes.
fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = text.split(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && is_separator(letter)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// `YYYYMMDD`, `YYYYMMDDHHMM` or `YYYYMMDDHHMMSS`, which is read as UTC with or without a `Z`.
fn time(text: &str) -> Option<SystemTime> {
    let digits = text.trim_end_matches(['Z', 'z']);
    if ![8, 12, 14].contains(&digits.len()) {
        return None;
    }
    let full = format!("{digits:0<14}");
    let date = [full.get(0..4)?, full.get(4..6)?, full.get(6..8)?].join("-");
    let time = [full.get(8..10)?, full.get(10..12)?, full.get(12..14)?].join(":");
    humantime::parse_rfc3339(&format!("{date}T{time}Z")).ok()
}

fn parse_signer(line: &str) -> Option<Signer> {
    let words = split(line, char::is_whitespace);
    let key_at =
        |start: usize| PublicKey::from_openssh(&words.get(start..start + 2)?.join(" ")).ok();
    let (options, key) =
        key_at(1).map(|key| ("", key)).or_else(|| Some((*words.get(1)?, key_at(2)?)))?;
    let names = words[0].replace('"', "");
    let mut signer = Signer { names, key, valid_after: None, valid_before: None, may_sign: true };
    for option in split(options, |letter| letter == ',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_lowercase().as_str() {
            "namespaces" => {
                let (denied, allowed): (Vec<_>, Vec<_>) =
                    value.split(',').partition(|pattern| pattern.starts_with('!'));
                signer.may_sign &= allowed.iter().any(|pattern| wildcard(pattern, NAMESPACE))
                    && !denied.iter().any(|pattern| wildcard(&pattern[1..], NAMESPACE));
            }
            "valid-after" => signer.valid_after = Some(time(value)?),
            "valid-before" => signer.valid_before = Some(time(value)?),
            // Such a key signs certificates, and sealrun does not follow those.
            "cert-authority" => signer.may_sign = false,
            _ => return None,
        }
    }
    Some(signer)
}

impl Signers {
    /// A line that is not understood allows nobody, as in OpenSSH. The numbers of such lines are
    /// returned too, unless they are all that the file has.
    pub fn parse(text: &str) -> Result<(Self, Vec<usize>), String> {
        let lines = (1..).zip(text.lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let (mut signers, mut skipped) = (Vec::new(), Vec::new());
        for (number, line) in lines {
            match parse_signer(line) {
                Some(signer) => signers.push(signer),
                None => skipped.push(number),
            }
        }
        match skipped.first() {
            Some(number) if signers.is_empty() => Err(format!("line {number} names no signer")),
            _ => Ok((Self(signers), skipped)),
        }
    }

    /// The name of the signer who has signed `archive`.
    pub fn of(&self, archive: &Path, now: SystemTime) -> Result<&str> {
        let refused = |why: &str| Error::refused(format!("{}: {why}", archive.display()));
        let file = beside(archive);
        if !archive.is_file() || !file.is_file() {
            return Err(refused("it is not an archive with a signature beside it"));
        }
        let signature = SshSig::from_pem(armoured(&file))
            .map_err(|_| refused("its signature cannot be read"))?;
        let is_valid = |signer: &&Signer| {
            signer.may_sign
                && signer.key.key_data() == signature.public_key()
                && signer.valid_after.is_none_or(|time| time <= now)
                && signer.valid_before.is_none_or(|time| now <= time)
        };
        let signer = self.0.iter().find(is_valid).ok_or_else(|| {
            let key = signature.public_key().fingerprint(HashAlg::Sha256);
            refused(&format!(
                "it is signed by the key {key}, which the signers' file does not allow today"
            ))
        })?;
        let hash = hash(archive, signature.hash_alg()).cannot_at("read", archive)?;
        match signer.key.verify_prehash(NAMESPACE, &hash, &signature) {
            Ok(()) => Ok(&signer.names),
            Err(_) => Err(refused("its signature is for other content, or for another purpose")),
        }
    }
}
