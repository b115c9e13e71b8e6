//! JSDL 1.0, with its POSIX extension and the like elements of the HPC profile and of SPMD.

use roxmltree::Node;

use super::{staging::Stream, xml};
use crate::{
    job::{
        amounts::{parsed, scaled},
        ledger::{Judged, Verdict, common, dropped, home_only, kept, translated},
        reading::Reading,
        shape::Per,
    },
    source::FileError,
};

/// Elements that only hold others.
const SECTIONS: [&str; 8] = [
    "jobdefinition",
    "jobdescription",
    "jobidentification",
    "application",
    "posixapplication",
    "hpcprofileapplication",
    "spmdapplication",
    "resources",
];

pub fn read(reading: &mut Reading) -> Result<(), FileError> {
    let (document, line_at) = (xml::parse(reading.source)?, reading.source.line_finder());
    let root = document.root_element();
    let is_fragment = root.tag_name().namespace().is_some_and(|namespace| namespace.contains("/jsdl"));
    if xml::name(root) != SECTIONS[0] && !is_fragment {
        let fault = format!(
            "this XML is not a job: it starts with <{}>, not <JobDefinition> or <job>",
            root.tag_name().name()
        );
        return Err(reading.source.error(Some(root.range()), fault));
    }
    let mut settings = settings(root);
    // The program comes last, when its arguments and the staged files are known.
    settings.sort_by_key(|element| xml::name(*element) == "executable");
    let has_program = settings.last().is_some_and(|element| xml::name(*element) == "executable");
    let has_wall_time = settings.iter().any(|element| xml::name(*element).contains("walltime"));
    if let [.., earlier, _] = settings.as_slice()
        && xml::name(*earlier) == "executable"
    {
        return Err(reading.source.error(Some(earlier.range()), "the job names two executables"));
    }
    for element in settings {
        let judged = match xml::name(element).as_str() {
            "applicationname" | "applicationversion" if has_program => Ok(common::remark()),
            name if name.contains("cputime") && has_wall_time => {
                Ok(dropped("the limit on elapsed time applies"))
            }
            name => apply(reading, name, element),
        };
        reading.record(line_at(element.range().start), &xml::summary(element), judged)?;
    }
    if !has_program {
        reading.job.command.clear();
        reading.note(
            line_at(root.range().start),
            &format!("<{}>", root.tag_name().name()),
            home_only("it names no <Executable>"),
        );
    }
    reading.stage_standard_input();
    let shape = &mut reading.shape;
    if shape.tasks.is_none() && shape.nodes.is_some_and(|nodes| nodes > 1) {
        shape.tasks = shape.nodes;
    }
    Ok(())
}

fn settings<'a, 'i>(element: Node<'a, 'i>) -> Vec<Node<'a, 'i>> {
    if SECTIONS.contains(&xml::name(element).as_str()) {
        xml::children(element).flat_map(settings).collect()
    } else {
        vec![element]
    }
}

fn apply(reading: &mut Reading, name: &str, element: Node) -> Judged {
    let text = xml::text(element);
    if element.has_attribute("filesystemName") {
        return Ok(home_only("lies in a file system that the site defines"));
    }
    Ok(match name {
        "jobname" => reading.name(&text),
        "description" | "jobannotation" => common::remark(),
        "jobproject" => common::account(),
        "applicationname" | "applicationversion" => home_only("names an application that the site defines"),
        "executable" if text.is_empty() => return Err("<Executable> is empty".to_owned()),
        "executable" if !text.contains('/') && !reading.is_staged(&text) => {
            reading.job.command.insert(0, text);
            translated("the host's own program, found by PATH")
        }
        "executable" => reading.program(&text),
        "argument" => {
            reading.job.command.push(text);
            kept("an argument")
        }
        "environment" => {
            let variable =
                element.attributes().find(|attribute| attribute.name().eq_ignore_ascii_case("name"));
            reading
                .job
                .env
                .insert(variable.ok_or("<Environment> needs a name attribute")?.value().to_owned(), text);
            kept("a variable")
        }
        "input" => reading.stream(Stream::Input, text.as_str().into()),
        "output" => reading.stream(Stream::Output, text.as_str().into()),
        "error" => reading.stream(Stream::Error, text.as_str().into()),
        "workingdirectory" => common::directory(),
        "username" | "groupname" => home_only("names an account of one site"),
        "datastaging" => staging(reading, element),
        "candidatehosts" | "candidatehost" => common::named_hosts(),
        "exclusiveexecution" if matches!(text.as_str(), "false" | "0") => kept("nodes may be shared"),
        "exclusiveexecution" => common::whole_nodes(),
        "cpuarchitecture" => reading.architecture(&text),
        "operatingsystem" if text.eq_ignore_ascii_case("linux") => kept("every host runs Linux"),
        "queuename" => {
            reading.job.queue = Some(parsed(&text)?);
            kept("the queue")
        }
        "spmdvariation" => common::several_copies(),
        _ if text.is_empty() && !element.has_children() && name.starts_with("threads") => common::tuning(),
        _ => amount(reading, name, element)?,
    })
}

fn amount(reading: &mut Reading, name: &str, element: Node) -> Judged {
    let (shape, counted) = (&mut reading.shape, translated("counted into the job's totals"));
    let (least, most) = (|| bound(element, false), || bound(element, true));
    match name {
        "walltimelimit" | "totalwalltime" | "individualwalltime" => return Ok(reading.time_limit(most()?)),
        "cputimelimit" | "totalcputime" | "individualcputime" => {
            return Ok(reading.time_limit(most()?).and(translated("taken as the limit on elapsed time")));
        }
        "individualdiskspace" | "totaldiskspace" => return Ok(reading.scratch(least()?)),
        "totalcpucount" => shape.cpus = Some((least()?, Per::Job)),
        "individualcpucount" => drop(shape.cpus.get_or_insert((least()?, Per::Node))),
        "totalresourcecount" => shape.nodes = Some(least()?.max(1)),
        "totalphysicalmemory" => shape.memory = Some((least()?, Per::Job)),
        "individualphysicalmemory" | "memorylimit" => drop(shape.memory.get_or_insert((least()?, Per::Node))),
        "numberofprocesses" if xml::text(element).is_empty() => return Ok(common::unknown()),
        "numberofprocesses" => {
            shape.tasks = Some(least()?.max(1));
            if shape.tasks > Some(1) {
                return Ok(common::several_copies());
            }
        }
        "processesperhost" => shape.tasks_per_node = Some(least()?.max(1)),
        _ if name.ends_with("limit") => return Ok(dropped("a host sets its own limits on processes")),
        _ => return Ok(common::unknown()),
    }
    Ok(counted)
}

/// One number for a range: the exact value, or else the preferred bound, or else the other.
fn bound(element: Node, upper: bool) -> Result<u64, String> {
    let mut bounds = [["lowerboundedrange", "lowerbound"], ["upperboundedrange", "upperbound"]];
    bounds.rotate_left(upper.into());
    let mut names = ["exact"].into_iter().chain(bounds.into_iter().flatten());
    scaled(&xml::text(names.find_map(|name| xml::find(element, name)).unwrap_or(element)), 1)
}

fn staging(reading: &mut Reading, element: Node) -> Verdict {
    let part = |name| xml::find(element, name).map(xml::text);
    let Some(name) = part("filename") else { return home_only("it names no file") };
    let is_plain = |inner: Node| match xml::name(inner).as_str() {
        "filename" | "source" | "target" | "deleteontermination" | "isexecutable" => true,
        "creationflag" => !xml::text(inner).eq_ignore_ascii_case("append"),
        _ => xml::text(inner) == "false",
    };
    if !xml::children(element).all(is_plain) {
        return home_only("stages a file in a way that gridmoot does not");
    }
    let arriving =
        part("source").map(|source| reading.stage_in(if source.is_empty() { &name } else { &source }, &name));
    let leaving = part("target").map(|target| reading.stage_out(&name, &target));
    arriving
        .into_iter()
        .chain(leaving)
        .reduce(Verdict::and)
        .unwrap_or(dropped("it has neither source nor target"))
}
