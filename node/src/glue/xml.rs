//! OGF's flat XML rendering.

use std::io;

use quick_xml::{
    escape::partial_escape,
    events::{BytesDecl, BytesText, Event},
};

use super::model::{Class, Document, Entity, Link, Value, date_time};

const NAMESPACE: &str = "http://schemas.ogf.org/glue/2009/03/spec_2.0_r1";

type Writer = quick_xml::Writer<Vec<u8>>;

impl Document {
    pub fn to_xml(&self) -> String {
        let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
        self.write(&mut xml).expect("writing to memory does not fail");
        String::from_utf8(xml.into_inner()).expect("only text was written") + "\n"
    }

    fn write(&self, xml: &mut Writer) -> io::Result<()> {
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let (created, validity) = (date_time(self.created), self.validity.as_secs().to_string());
        xml.create_element("GLUE2").with_attribute(("xmlns", NAMESPACE)).write_inner_content(|xml| {
            self.entities.iter().try_for_each(|entity| {
                xml.create_element(entity.class.name())
                    .with_attributes(base_type(entity.class).map(|base| ("BaseType", base)))
                    .with_attributes([("CreationTime", created.as_str()), ("Validity", validity.as_str())])
                    .write_inner_content(|xml| write_entity(xml, entity))
                    .map(drop)
            })
        })?;
        Ok(())
    }
}

fn base_type(class: Class) -> Option<&'static str> {
    Some(match class {
        Class::AdminDomain | Class::UserDomain => "Domain",
        Class::ComputingService => "Service",
        Class::ComputingEndpoint => "Endpoint",
        Class::ComputingShare => "Share",
        Class::ComputingManager => "Manager",
        Class::ExecutionEnvironment => "Resource",
        Class::ComputingActivity => "Activity",
        Class::AccessPolicy | Class::MappingPolicy => "Policy",
        Class::ApplicationEnvironment => return None,
    })
}

fn write_entity(xml: &mut Writer, entity: &Entity) -> io::Result<()> {
    let mut extensions: Vec<_> =
        entity.extensions.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let mut associations = Vec::new();
    for (link, ids) in &entity.associations {
        match (entity.class, link, ids) {
            // The schema has no such association.
            (Class::ComputingShare, Link::Manager, Value::Text(id)) => extensions.push(("ManagerID", id)),
            (_, Link::UserDomain, _) => associations.push(("DomainID".to_owned(), ids)),
            _ => associations.push((format!("{link:?}ID"), ids)),
        }
    }
    write_text(xml, "ID", &entity.id)?;
    entity.name.iter().try_for_each(|name| write_text(xml, "Name", name))?;
    if !extensions.is_empty() {
        xml.create_element("Extensions").write_inner_content(|xml| write_extensions(xml, &extensions))?;
    }
    entity.attributes.iter().try_for_each(|(name, value)| write_value(xml, name, value))?;
    xml.create_element("Associations").write_inner_content(|xml| {
        associations.iter().try_for_each(|(name, ids)| write_value(xml, name, ids))
    })?;
    Ok(())
}

fn write_extensions(xml: &mut Writer, extensions: &[(&str, &str)]) -> io::Result<()> {
    for (number, (key, value)) in extensions.iter().enumerate() {
        xml.create_element("Extension").write_inner_content(|xml| {
            write_text(xml, "LocalID", &format!("extension{number}"))?;
            write_text(xml, "Key", key)?;
            write_text(xml, "Value", value)
        })?;
    }
    Ok(())
}

fn write_value(xml: &mut Writer, name: &str, value: &Value) -> io::Result<()> {
    match value {
        Value::Text(text) => write_text(xml, name, text),
        Value::Number(number) => write_text(xml, name, &number.to_string()),
        Value::Truth(Some(truth)) => write_text(xml, name, &truth.to_string()),
        Value::Truth(None) => write_text(xml, name, "undefined"),
        Value::List(texts) => texts.iter().try_for_each(|text| write_text(xml, name, text)),
    }
}

fn write_text(xml: &mut Writer, name: &str, text: &str) -> io::Result<()> {
    xml.create_element(name).write_text_content(BytesText::from_escaped(escape(text))).map(drop)
}

/// No control character is written as itself, so the document is safe to print.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in partial_escape(text).chars() {
        match c {
            '\t' | '\n' | '\r' | '\u{7f}'..='\u{9f}' => escaped += &format!("&#{};", u32::from(c)),
            // XML 1.0 cannot hold these, even as references.
            ..' ' | '\u{fffe}' | '\u{ffff}' => escaped.extend(c.escape_unicode()),
            _ => escaped.push(c),
        }
    }
    escaped
}
