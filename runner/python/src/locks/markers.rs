//! Tells whether an environment marker (PEP 508) can hold for an installation.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;

use pep440_rs::Version;
use pep508_rs::{MarkerTree, MarkerTreeKind, MarkerValueString, MarkerValueVersion};
use regex::Regex;

/// What markers can ask of one interpreter on this host. What is not known may have any value.
#[derive(Default)]
pub struct MarkerValues {
    /// The versions that the interpreter may have. Any, if there is none.
    pythons: Vec<Version>,
    /// As `sys.implementation.name` and as `platform.python_implementation()` give it.
    implementation: Option<(&'static str, &'static str)>,
    machine: String,
    /// A lock file has the same few markers many times over.
    answers: RefCell<HashMap<String, bool>>,
}

impl MarkerValues {
    /// Each of `names` is a library folder's, as `python3.13t`, or is as `cpython 3.13.1`.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        /// A folder's name does not have the micro version. None has ever come near this one.
        const LAST_MICRO: u64 = 50;
        let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
        let mut values = Self { machine, ..Self::default() };
        for name in names {
            if name.starts_with("pypy") {
                values.implementation = Some(("pypy", "PyPy"));
            } else if name.starts_with("python") || name.starts_with("cpython") {
                values.implementation = Some(("cpython", "CPython"));
            }
            let is_no_digit = |letter: char| !letter.is_ascii_digit();
            let parts = name.trim_start_matches(is_no_digit).split('.');
            let numbers = parts.map_while(|part| part.split(is_no_digit).next()?.parse().ok());
            match numbers.collect::<Vec<u64>>()[..] {
                [major, minor] => values
                    .pythons
                    .extend((0..=LAST_MICRO).map(|micro| Version::new([major, minor, micro]))),
                [major, minor, micro] => values.pythons.push(Version::new([major, minor, micro])),
                _ => {}
            }
        }
        values
    }

    pub fn may_satisfy_any(&self, markers: &[String]) -> Result<bool, String> {
        let mut answers = self.answers.borrow_mut();
        for marker in markers {
            if !answers.contains_key(marker) {
                answers.insert(marker.clone(), self.may_satisfy(marker)?);
            }
            if answers[marker] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Nothing records which extras and groups were installed, so any choice of them counts.
    fn may_satisfy(&self, marker: &str) -> Result<bool, String> {
        // The parser is older than the two sets that PEP 751 added, and it recurses.
        const DEEPEST: usize = 100;
        static IN_SET: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"["'][\w.-]*["']\s*(?:not\s+)?in\s+(?:extras|dependency_groups)"#)
                .expect("valid")
        });
        let mut depth = 0_usize;
        for letter in marker.chars() {
            match letter {
                '(' if depth == DEEPEST => return Err("a marker is nested too deeply".into()),
                '(' => depth += 1,
                ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        let mut plain = marker.to_owned();
        if marker.contains("extras") || marker.contains("dependency_groups") {
            plain = IN_SET.replace_all(marker, "extra == 'any'").into_owned();
        }
        match plain.parse() {
            Ok(tree) => Ok(self.may_hold(&tree)),
            Err(error) => Err(format!("the marker `{marker}` is not valid: {}", error.message)),
        }
    }

    /// `tree` is a decision diagram, in which the extras are asked for last.
    fn may_hold(&self, tree: &MarkerTree) -> bool {
        match tree.kind() {
            MarkerTreeKind::True | MarkerTreeKind::Extra(_) => true,
            MarkerTreeKind::False => false,
            MarkerTreeKind::Version(node) => {
                let is_pypys_own = *node.key() == MarkerValueVersion::ImplementationVersion
                    && self.implementation.is_none_or(|(name, _)| name != "cpython");
                let is_unknown = self.pythons.is_empty() || is_pypys_own;
                node.edges().any(|(range, rest)| {
                    (is_unknown || self.pythons.iter().any(|python| range.contains(python)))
                        && self.may_hold(&rest)
                })
            }
            MarkerTreeKind::String(node) => node.children().any(|(range, rest)| {
                self.value(node.key()).is_none_or(|value| range.contains(&value.to_owned()))
                    && self.may_hold(&rest)
            }),
            MarkerTreeKind::In(node) => node.children().any(|(is_in, rest)| {
                self.value(node.key()).is_none_or(|value| node.value().contains(value) == is_in)
                    && self.may_hold(&rest)
            }),
            MarkerTreeKind::Contains(node) => node.children().any(|(has_it, rest)| {
                self.value(node.key()).is_none_or(|value| value.contains(node.value()) == has_it)
                    && self.may_hold(&rest)
            }),
        }
    }

    fn value(&self, key: &MarkerValueString) -> Option<&str> {
        use MarkerValueString as Key;
        match key {
            Key::OsName | Key::OsNameDeprecated => Some("posix"),
            Key::SysPlatform | Key::SysPlatformDeprecated => Some("linux"),
            Key::PlatformSystem => Some("Linux"),
            Key::PlatformMachine | Key::PlatformMachineDeprecated => Some(&self.machine),
            Key::ImplementationName => Some(self.implementation?.0),
            Key::PlatformPythonImplementation
            | Key::PlatformPythonImplementationDeprecated
            | Key::PythonImplementationDeprecated => Some(self.implementation?.1),
            // The kernel may have been another one when the packages were installed.
            Key::PlatformRelease | Key::PlatformVersion | Key::PlatformVersionDeprecated => None,
        }
    }
}
