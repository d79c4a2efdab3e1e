//! Finds the imports in Python source, and how sure each one is to be needed.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// The weakest of the blocks around an import decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ImportNeed {
    /// It runs when its module is imported.
    Always,
    InFunction,
    /// Under `try`, `if` or `with suppress`, so the code may do without it.
    Optional,
    /// Only for a type checker, or for the module as a script.
    Never,
}

#[derive(Debug)]
pub struct Import {
    /// `a.b` for `import a.b` and for `from a import b`. A relative one starts with its dots.
    pub name: String,
    pub need: ImportNeed,
}

#[derive(Default)]
pub struct ModuleImports {
    pub imports: Vec<Import>,
    /// The names that it asks for before it imports them, as in `find_spec("torch")`.
    pub probed: HashSet<String>,
}

impl ModuleImports {
    pub fn of(source: &[u8]) -> Self {
        // A comment, a string, an escaped line end, a dotted name, or any other byte.
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let forms = [
                r"#[^\n]*",
                r#""""(?:\\.|[^\\])*?"""|'''(?:\\.|[^\\])*?'''"#,
                r#""(?:\\\r?.|[^\\"\n])*"|'(?:\\\r?.|[^\\'\n])*'"#,
                r"\\\r?\n|[\w.\x80-\xff]+|[^ \t\r\x0c]",
            ];
            Regex::new(&format!("(?s-u){}", forms.join("|"))).expect("valid")
        });
        let source = source.strip_prefix(b"\xef\xbb\xbf").unwrap_or(source);
        let mut found = Self::default();
        // The indentation of each block that is open, and the need of what is in it.
        let mut blocks: Vec<(usize, ImportNeed)> = Vec::new();
        let mut line: Vec<&str> = Vec::new();
        let (mut line_start, mut indent, mut brackets) = (0, 0, 0_usize);
        for token in TOKEN.find_iter(source) {
            match token.as_bytes() {
                b"\n" if brackets == 0 => {
                    found.add_line(&line, indent, &mut blocks);
                    line.clear();
                    line_start = token.end();
                }
                [b'\n' | b'#' | b'\\', ..] => {}
                bytes => {
                    match bytes {
                        b"(" | b"[" | b"{" => brackets += 1,
                        b")" | b"]" | b"}" => brackets = brackets.saturating_sub(1),
                        _ => {}
                    }
                    if line.is_empty() {
                        indent = token.start() - line_start;
                    }
                    line.push(str::from_utf8(bytes).unwrap_or_default());
                }
            }
        }
        found.add_line(&line, indent, &mut blocks);
        found
    }

    fn add_line(&mut self, line: &[&str], indent: usize, blocks: &mut Vec<(usize, ImportNeed)>) {
        let Some(first) = line.first() else { return };
        blocks.truncate(blocks.partition_point(|(outer, _)| *outer < indent));
        let mentions = |word: &str| line.iter().any(|token| token.contains(word));
        let own = match *first {
            "if" if mentions("TYPE_CHECKING") && !line.contains(&"not") => ImportNeed::Never,
            "if" if mentions("__main__") && !line.contains(&"!") => ImportNeed::Never,
            "if" | "elif" | "else" | "try" | "except" | "case" => ImportNeed::Optional,
            // Such a block is there to catch the error: `suppress`, or a project's `try_import`.
            "with" => ImportNeed::Optional,
            "def" | "async" => ImportNeed::InFunction,
            _ => ImportNeed::Always,
        };
        let need = blocks.last().map_or(own, |(_, outer)| own.max(*outer));
        blocks.push((indent, need));

        let mut add = |name: String| self.imports.push(Import { name, need });
        for statement in line.split(|token| [";", ":"].contains(token)) {
            let Some(keyword) = statement.iter().position(|token| *token == "import") else {
                continue;
            };
            let module = statement[..keyword].strip_prefix(&["from"]).unwrap_or_default().concat();
            let dot = if module.is_empty() || module.ends_with('.') { "" } else { "." };
            for item in statement[keyword + 1..].split(|token| *token == ",") {
                if let Some(name) = item.iter().find(|token| !["(", ")"].contains(token)) {
                    add(format!("{module}{dot}{name}"));
                }
            }
        }
        for call in
            line.windows(3).filter(|call| call[1] == "(" && call[2].starts_with(['"', '\'']))
        {
            let name = call[2].trim_matches(['"', '\'']).to_owned();
            if call[0].ends_with("import_module") || call[0] == "__import__" {
                add(name);
            } else {
                self.probed.insert(name);
            }
        }
    }
}
