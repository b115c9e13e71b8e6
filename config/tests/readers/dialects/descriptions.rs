//! HTCondor, JSDL and the RSL family.

use gridmoot_config::job::{Fate, JobFile};

use super::{GIB, GT4, HTCONDOR, JSDL, RSL, XRSL, assert_fails, assert_fate, read, shown, totals};

fn places(job: &JobFile) -> Vec<String> {
    job.input_places.iter().map(|(place, input)| format!("{input} as {place}")).collect()
}

fn submit_file(lines: &str) -> String {
    format!("executable = /bin/echo\n{lines}\nqueue")
}

#[test]
fn an_htcondor_cluster_is_an_array() {
    let job = read(HTCONDOR);
    assert_eq!(job.command, ["./count.sh", "-l", "two words", "words"]);
    assert_eq!([&job.env["MODE"], &job.env["NOTE"]], ["fast", "a b"]);
    assert_eq!(job.inputs, ["bin/count.sh", "data/stop.txt", "rules", "words.txt"]);
    assert_eq!(places(&job), ["bin/count.sh as count.sh", "data/stop.txt as stop.txt"]);
    assert_eq!([&job.streams.output, &job.streams.error].map(shown), ["out.{index}", "err.{job}"]);
    assert_eq!((shown(&job.array).as_str(), totals(&job)), ("0-2", [2, 0, 3 * GIB / 2]));
    assert_eq!((job.directives.len(), job.home_only().count()), (13, 0));
}

#[test]
fn htcondor_has_two_ways_to_quote() {
    let arguments = |value: &str| read(submit_file(&format!("arguments = {value}"))).command[1..].to_vec();
    assert_eq!(arguments(r#"one \"two\"  'three'"#), ["one", "\"two\"", "'three'"]);
    assert_eq!(arguments(r#""""a"" 'it''s so' ''""#), ["\"a\"", "it's so", ""]);
}

#[test]
fn htcondor_macros_take_their_last_value() {
    let job = read(submit_file("arguments = $(A) $(b:4) $(DOLLAR)\na = 1\nA = $(a)2\nRequestDisk = 2"));
    assert_eq!(job.command[1..], ["12", "4", "$"]);
    assert_eq!((job.scratch_bytes, job.home_only().count()), (Some(2048), 0));
}

#[test]
fn what_only_htcondor_can_do_is_home_only() {
    for line in [
        "universe = docker",
        "requirements = Arch == \"X86_64\" || HasFoo",
        "+WantGlidein = true",
        "arguments = $ENV(HOME)",
        "arguments = $$(Memory)",
        "arguments = $(unset)",
        "max_retries = 3",
        "request_fpgas = 1\narguments = $(request_fpgas)",
        "request_memory = 2 * 1024",
        "transfer_input_files = http://example.org/a",
        "include : more",
        "output = /tmp/out",
        "should_transfer_files = NO",
    ] {
        assert_fate(&submit_file(line), 2, Fate::HomeOnly, "");
    }
    assert_fate(&submit_file("queue"), 3, Fate::HomeOnly, "further queue");
    let listed = read("executable = a\nqueue 2 x, y from (\n1, 2\n3, 4\n5, 6\n)");
    assert_eq!((shown(&listed.array).as_str(), listed.home_only().count()), ("0-5", 1));
}

#[test]
fn jsdl_amounts_for_each_machine_become_totals() {
    let job = read(JSDL);
    assert_eq!(job.command, ["./tally.sh", "a & b"]);
    assert_eq!((job.nodes, totals(&job), job.time_seconds), (Some(2), [8, 0, 2 * GIB], Some(600)));
    assert_eq!(
        [job.inputs[0].as_str(), job.outputs[0].as_str(), &job.env["MODE"]],
        ["tally.sh", "sums", "fast"]
    );
    assert_eq!(job.home_only().count(), 0);
}

#[test]
fn jsdl_that_gridmoot_cannot_honour_is_home_only() {
    assert_fate(&JSDL.replace("file:tally", "gsiftp://example.org/tally"), 19, Fate::HomeOnly, "submitter's");
    assert_fate(&JSDL.replace("<Resources>", "<Resources><Licence/>"), 14, Fate::HomeOnly, "no equivalent");
    assert_fate(&JSDL.replace("p:Executable", "ApplicationName"), 2, Fate::HomeOnly, "no <Executable>");
}

#[test]
fn rsl_joins_and_substitutes() {
    let job = read(RSL);
    assert_eq!(job.command, ["/bin/echo", "hello", "the \"world\"!", "the \"world\"/x"]);
    assert_eq!((job.tasks, totals(&job)[2], job.time_seconds), (Some(4), 2 * GIB, Some(600)));
    assert_eq!((job.env.len(), job.home_only().count()), (2, 0));
    assert_fate(&RSL.replace("single", "multiple"), 7, Fate::HomeOnly, "several copies");
    assert_fate("&(executable=$(HOME)/a)", 1, Fate::HomeOnly, "variable HOME");
    assert_fate("+(&(executable=/bin/a))(&(executable=/bin/b))", 1, Fate::HomeOnly, "several jobs");
}

#[test]
fn xrsl_stages_files_and_names_software() {
    let job = read(XRSL);
    assert_eq!(job.inputs, ["query.fa", "refs/human.fa", "run.sh"]);
    assert_eq!(places(&job), ["refs/human.fa as db.fa"]);
    assert_eq!((job.tasks, job.nodes, job.time_seconds), (Some(4), Some(2), Some(5400)));
    assert_eq!((job.needs[0].as_str(), job.streams.joined), ("APPS/BIO/BLAST-2.9", true));
}

#[test]
fn a_gt4_queue_names_its_manager() {
    let job = read(GT4);
    assert_eq!(job.command, ["/bin/echo", "one", "two words"]);
    assert_eq!(shown(&job.queue.and_then(|queue| queue.manager)), "pbsserver1");
    assert_eq!((job.time_seconds, job.env["MODE"].as_str()), (Some(300), "fast"));
    assert_fate(&GT4.replace("echo.out", "${GLOBUS_USER_HOME}/out"), 6, Fate::HomeOnly, "GLOBUS_USER_HOME");
}

#[test]
fn a_fault_is_reported_at_its_line() {
    assert_fails(&submit_file("request_cpus = many"), 2, "not a whole number");
    assert_fails(&submit_file("request_cpus 2"), 2, "expected NAME = VALUE");
    assert_fails(&JSDL.replace("</p:Output>", "</Output>"), 9, "not well-formed");
    assert_fails(&JSDL.replace("4.0", "four"), 15, "not a number");
    assert_fails(&XRSL.replace("outputFiles =", "outputFiles =>"), 4, "found '>'");
    assert_fails("&(executable=a)\n(arguments=\"b)", 2, "closing quote");
    assert_fails("<html/>", 1, "not a job");
}
