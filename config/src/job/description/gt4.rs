//! The XML job description of Globus Toolkit 4, which is RSL under other names.

use roxmltree::Node;

use super::{
    rsl::{self, Part, Relation, Value},
    xml,
};
use crate::{
    job::{ledger::home_only, reading::Reading},
    source::FileError,
};

pub fn read(reading: &mut Reading) -> Result<(), FileError> {
    let (document, line_at) = (xml::parse(reading.source)?, reading.source.line_finder());
    let mut jobs = document.descendants().filter(|element| xml::name(*element) == "job");
    let job = jobs.next().unwrap_or(document.root_element());
    let beside = job.parent_element().into_iter().flat_map(xml::children).filter(|other| *other != job);
    for other in beside {
        reading.note(
            line_at(other.range().start),
            &xml::summary(other),
            home_only("a further part of a multi-job"),
        );
    }
    let relation = |element: Node| {
        let (name, values) = match xml::name(element).as_str() {
            "argument" => ("arguments".to_owned(), vec![word(element)]),
            "environment" => ("environment".to_owned(), vec![pair(element, ["name", "value"])]),
            name @ ("filestagein" | "filestageout") => {
                let transfers = xml::children(element).filter(|inner| xml::name(*inner) == "transfer");
                (
                    name.to_owned(),
                    transfers.map(|transfer| pair(transfer, ["sourceurl", "destinationurl"])).collect(),
                )
            }
            name => (name.to_owned(), vec![word(element)]),
        };
        Relation {
            offset: element.range().start,
            text: xml::summary(element),
            name,
            is_equality: true,
            values,
        }
    };
    rsl::interpret(reading, xml::children(job).map(relation).collect())
}

fn pair(element: Node, names: [&str; 2]) -> Value {
    Value::List(names.into_iter().filter_map(|name| xml::find(element, name)).map(word).collect())
}

/// `${NAME}` is a variable.
fn word(element: Node) -> Value {
    let text = xml::text(element);
    let (mut parts, mut rest) = (Vec::new(), text.as_str());
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        parts.extend([Part::Text(before.to_owned()), Part::Variable(name.to_owned())]);
        rest = after;
    }
    parts.push(Part::Text(rest.to_owned()));
    Value::Word(parts)
}
