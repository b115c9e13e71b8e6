//! XML within bounds. Elements are known by their local names in any case, since real files get
//! their namespaces wrong.

use quick_xml::{Reader, events::Event};
use roxmltree::{Document, Node, ParsingOptions};

use crate::source::{FileError, Source};

const NODES_MAX: u32 = 100_000;
/// roxmltree recurses for each level.
const DEPTH_MAX: usize = 32;

pub fn parse(source: &Source) -> Result<Document<'_>, FileError> {
    let (mut reader, mut depth) = (Reader::from_str(source.text()), 0usize);
    loop {
        let event = reader.read_event();
        let fail = |at: u64, fault| source.error_at_line(source.line_finder()(at as usize), fault);
        match event {
            Ok(Event::Start(_)) if depth == DEPTH_MAX => {
                return Err(fail(
                    reader.buffer_position(),
                    format!("elements are nested more than {DEPTH_MAX} deep"),
                ));
            }
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) => break,
            Ok(_) => {}
            Err(fault) => {
                return Err(fail(reader.error_position(), format!("this is not well-formed XML: {fault}")));
            }
        }
    }
    let options = ParsingOptions { nodes_limit: NODES_MAX, ..ParsingOptions::default() };
    Document::parse_with_options(source.text(), options).map_err(|fault| {
        source.error_at_line(fault.pos().row as usize, format!("this XML cannot be read: {fault}"))
    })
}

pub fn has_root(source: &Source, names: &[&str]) -> bool {
    parse(source)
        .is_ok_and(|document| names.iter().any(|root| name(document.root_element()) == root.to_lowercase()))
}

/// In lower case.
pub fn name(element: Node) -> String {
    element.tag_name().name().to_lowercase()
}

pub fn children<'a, 'i>(element: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    element.children().filter(Node::is_element)
}

/// The first element of this name at any depth.
pub fn find<'a, 'i>(element: Node<'a, 'i>, wanted: &str) -> Option<Node<'a, 'i>> {
    element.descendants().find(|inner| name(*inner) == wanted)
}

/// All the text within, less the space around it.
pub fn text(element: Node) -> String {
    let texts = element.descendants().filter(Node::is_text).filter_map(|node| node.text());
    texts.collect::<String>().trim().to_owned()
}

/// For the ledger.
pub fn summary(element: Node) -> String {
    let texts = element.descendants().filter(Node::is_text).filter_map(|node| node.text());
    format!("<{}> {}", element.tag_name().name(), texts.collect::<Vec<_>>().join(" "))
}
