//! Reads one whole XML document, in the encoding that it declares.

use std::io::BufRead;

use quick_xml::encoding::DecodingReader;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

/// How deep the elements of a report may nest.
const DEEPEST: usize = 64;

/// The error completes a sentence such as "the report is not whole: ".
pub type Parsed<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub enum XmlItem<'a> {
    Open(&'a Element<'a>),
    Close(&'a str),
    Text(&'a str),
}

pub struct Element<'a>(&'a BytesStart<'a>);

impl Element<'_> {
    pub fn tag(&self) -> &str {
        self.0.name().0
    }

    pub fn get(&self, name: &str) -> Parsed<Option<String>> {
        let Some(found) = self.0.try_get_attribute(name)? else { return Ok(None) };
        Ok(Some(found.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
    }

    /// 0 where the attribute is absent, or is no whole number.
    pub fn count(&self, name: &str) -> Parsed<usize> {
        Ok(self.get(name)?.and_then(|text| text.trim().parse().ok()).unwrap_or(0))
    }
}

pub fn read(xml: impl BufRead, mut visit: impl FnMut(XmlItem) -> Parsed) -> Parsed {
    let mut reader = Reader::from_reader(DecodingReader::new(xml));
    let mut buffer = Vec::new();
    let mut depth = 0;
    let mut has_root = false;
    for number in 0.. {
        let event = reader.read_event_into(&mut buffer)?;
        match &event {
            // The decoder can be changed only before anything else has been read.
            Event::Decl(declaration) if number == 0 && declaration.encoding().is_some() => {
                let encoding = declaration.encoder().ok_or("it declares an unknown encoding")?;
                reader.get_mut().set_encoding(encoding);
            }
            Event::Start(_) | Event::Empty(_) | Event::Decl(_) if has_root && depth == 0 => {
                return Err("a second document follows the first".into());
            }
            Event::Start(_) | Event::Empty(_) if depth == DEEPEST => {
                return Err(format!("its elements nest more than {DEEPEST} deep").into());
            }
            Event::Start(element) => {
                depth += 1;
                has_root = true;
                visit(XmlItem::Open(&Element(element)))?;
            }
            Event::Empty(element) => {
                has_root = true;
                visit(XmlItem::Open(&Element(element)))?;
                visit(XmlItem::Close(element.name().0))?;
            }
            Event::End(element) => {
                depth = depth.saturating_sub(1);
                visit(XmlItem::Close(element.name().0))?;
            }
            Event::Text(text) => visit(XmlItem::Text(text))?,
            Event::CData(text) => visit(XmlItem::Text(text))?,
            Event::GeneralRef(name) => {
                let entity = format!("&{};", &**name);
                visit(XmlItem::Text(&quick_xml::escape::unescape(&entity).unwrap_or_default()))?;
            }
            Event::Eof => break,
            _ => {}
        }
        buffer.clear();
    }
    match (has_root, depth) {
        (false, _) => Err("it is empty".into()),
        (true, 0) => Ok(()),
        (true, _) => Err("it is cut short".into()),
    }
}
