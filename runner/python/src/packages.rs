//! The distributions that are installed in a site folder, read from their metadata.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use common::{Result, Sha256, digest};
use files::{OrCannot, path, tree};
use model::{Distribution, Plugin};

/// One `.dist-info` or `.egg-info`.
pub struct Package(PathBuf);

pub fn packages(site: &Path) -> io::Result<Vec<Package>> {
    let is_metadata = |entry: &PathBuf| {
        let name = path::name(entry);
        // pip leaves `~name` behind when it is interrupted. sealrun's own plugin is no package of the user's.
        (name.ends_with(".dist-info") || name.ends_with(".egg-info"))
            && !name.starts_with('~')
            && !name.starts_with("sealrun_pytest-")
    };
    Ok(tree::children(site)?.into_iter().filter(is_metadata).map(Package).collect())
}

impl Package {
    /// Empty if the package has no such file.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        match fs::read(self.0.join(name)) {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(Vec::new())
            }
            read => read.cannot(format_args!("read {}/{name}", path::name(&self.0))),
        }
    }

    pub fn record_file(&self) -> PathBuf {
        self.0.join("RECORD")
    }

    /// The files that an `.egg-info` lists, from the site folder. It has no hashes.
    pub fn listed_without_hashes(&self) -> Vec<String> {
        let list = self.read("installed-files.txt").unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        list.lines().map(|line| line.trim_start_matches("../").into()).collect()
    }

    /// Calls `visit` with each file's path from the site folder, a way to its hash, and its size.
    pub fn each_recorded(
        &self,
        mut visit: impl FnMut(&str, &dyn Fn() -> Option<Sha256>, Option<u64>),
    ) -> Result<()> {
        let record = self.read("RECORD")?;
        let mut rows =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&*record);
        let mut row = csv::ByteRecord::new();
        while rows
            .read_byte_record(&mut row)
            .cannot(format_args!("read {}/RECORD", path::name(&self.0)))?
        {
            let field = |index| {
                row.get(index).and_then(|field| std::str::from_utf8(field).ok()).unwrap_or("")
            };
            visit(
                field(0),
                &|| field(1).strip_prefix("sha256=").map(in_hex),
                field(2).parse().ok(),
            );
        }
        Ok(())
    }

    /// From its metadata, or else from its folder's name.
    pub fn distribution(&self) -> Distribution {
        let stem = path::text(self.0.file_stem().unwrap_or_default());
        let mut parts = stem.split('-').map(str::to_owned);
        let (mut name, mut version) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let files = [self.0.join("METADATA"), self.0.join("PKG-INFO"), self.0.clone()];
        let file =
            files.iter().filter(|file| file.is_file()).find_map(|file| File::open(file).ok());
        let lines = file
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(io::Result::ok));
        let headers = lines.take_while(|line| !line.is_empty());
        let is_wanted = |line: &String| line.starts_with("Name:") || line.starts_with("Version:");
        for line in headers.filter(is_wanted).take(2) {
            let (key, value) = line.split_once(':').unwrap_or_default();
            value.trim().clone_into(if key == "Name" { &mut name } else { &mut version });
        }
        Distribution { name, version }
    }

    /// The plugins that it offers to pytest.
    pub fn plugins(&self) -> Result<Vec<Plugin>> {
        let text = self.read("entry_points.txt")?;
        let text = String::from_utf8_lossy(&text);

        let lines = text.lines().map(str::trim).skip_while(|line| *line != "[pytest11]").skip(1);
        let entries =
            lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
        let plugin = |(name, _): (&str, _)| Plugin {
            name: name.trim().to_owned(),
            distribution: Some(self.distribution()),
        };
        Ok(entries.map(plugin).collect())
    }
}

/// The standard is base 64 without padding. Some tools pad it, and some write hex.
fn in_hex(recorded: &str) -> Sha256 {
    match URL_SAFE_NO_PAD.decode(recorded.trim_end_matches('=').replace('+', "-").replace('/', "_"))
    {
        Ok(bytes) if !digest::is_sha256(recorded) => Sha256::new(hex::encode(bytes)),
        _ => Sha256::new(recorded),
    }
}

/// A package's name as PEP 503 compares it.
pub fn normalised(name: &str) -> String {
    let parts = name.split(['-', '_', '.']).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").to_lowercase()
}
