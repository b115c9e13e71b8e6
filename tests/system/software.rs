//! Jobs go only where their software, data and hardware are, and find them there.

use std::{fs, io::Write, os::unix::net::UnixStream};

use gridmoot_testbed::{Bed, Site};

fn write(bed: &Bed, name: &str, text: &str) {
    fs::create_dir_all(bed.path(name).parent().unwrap()).unwrap();
    fs::write(bed.path(name), text).unwrap();
}

/// Settings for a small stand-in, whose modules are shell scripts. The privileged tests use a real one.
fn module_system(bed: &Bed, modules: &[&str]) -> String {
    write(bed, "init.sh", r#"module() { . "$MODULEPATH/$2"; }"#);
    for name in modules {
        write(bed, &format!("modules/{name}"), &format!("#%Module\nexport LOADED=\"$LOADED+{name}\"\n"));
    }
    format!("module_init = {:?}\nmodule_path = {:?}", bed.path("init.sh"), bed.path("modules"))
}

/// A site with room and nothing else, and a smaller one with these settings.
fn bare_and_stocked<'a>(bed: &'a Bed, settings: &str) -> (Site<'a>, Site<'a>) {
    let home = bed.site("home").slots(4).manager_setting("modules = false").start();
    let away = bed.site("away").slots(1).manager_setting(settings).start();
    bed.await_mesh(&[&home, &away]);
    (home, away)
}

#[test]
fn a_job_waits_for_the_site_with_its_modules_and_has_them_loaded() {
    let bed = Bed::default();
    let system = module_system(&bed, &["GCC/12.2.0", "Anaconda3/2023"]);
    let settings =
        format!("{system}\nsoftware = 'matlab/2024a'\naliases = {{ 'Python/3.11' = 'Anaconda3/2023' }}");
    let (home, _away) = bare_and_stocked(&bed, &settings);
    let printed = home.run("--needs gcc/12,MATLAB --needs python/3.11", "echo $GRIDMOOT_SITE $LOADED").ok();
    assert_eq!(printed, "away +GCC/12.2.0+Anaconda3/2023");
    assert_eq!(home.cli("run --needs gcc/12 -- echo $(id);*").ok(), "$(id);*");

    let jobs = home.submit("--needs gcc/12 --array 1-3", &bed.hold_at("go"));
    bed.await_starts(1);
    home.await_word(&jobs, "has no module or software named gcc/12");
    bed.open("go");
    home.wait(&jobs).ok();
    assert_eq!(bed.start_sites(), ["away"; 3]);
    home.run("--needs gcc/13", "true").complains(&["away has no module or software named gcc/13"]);
    home.run("--needs a;b", "true").complains(&["\"a;b\" is not the name of a module"]);
}

#[test]
fn a_script_in_place_that_inherits_no_module_system_has_the_sites() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).manager_setting(&module_system(&bed, &["GCC/12.2.0"])).start();
    home.write("setup", "module load GCC/12.2.0\n");
    home.write("job.sh", "#!/bin/bash\n#SBATCH --export=NONE\nsource setup\necho $LOADED\n");
    assert_eq!(home.cli("run job.sh").ok(), "+GCC/12.2.0");
}

#[test]
fn with_no_module_system_a_script_loads_what_its_job_names_and_dies_of_anything_else() {
    let bed = Bed::default();
    let home =
        bed.site("home").slots(1).manager_setting("modules = false\nsoftware = 'matlab/2024a'").start();
    home.write(
        "job.sh",
        "#!/bin/sh -e\nmodule purge\nmodule -q load matlab\nmodule swap old matlab\nml\necho ran\n",
    );
    assert_eq!(home.cli("run --anywhere job.sh").ok(), "ran");

    home.write("setup", "ml matlab\n");
    home.write("job.sh", "#!/bin/bash\nsource setup\necho ran\n");
    assert_eq!(home.cli("run --input setup job.sh").complains(&["`ml matlab`", "--needs"]).stdout, "");
    assert_eq!(home.cli("run --input setup --needs matlab job.sh").ok(), "ran");
}

#[test]
fn a_module_is_offered_only_once_the_sandbox_shows_its_software() {
    let bed = Bed::default();
    let system = module_system(&bed, &[]);
    write(&bed, "apps/tool/readme", "here");
    write(&bed, "modules/tool/1", &format!("#%Module\nexport ROOT=\"{}\"", bed.path("apps/tool").display()));
    let home = bed.site("home").slots(1).manager_setting(&system).start();
    home.run("--needs tool/1", "true").complains(&["has no module or software named tool/1"]);
    assert!(home.log().contains("tool/1 needs"), "{}", home.log());
    home.edit_settings(|text| text.replace("/shared\"", "/apps\""));
    home.cli("reload").ok();
    assert_eq!(home.run("--needs tool/1", "cat $ROOT/readme").ok(), "here");
}

#[test]
fn a_host_turns_away_what_its_shortened_list_wrongly_claims() {
    let bed = Bed::default();
    let names = Vec::from_iter((0..60_000).map(|number| format!("tool{number}")));
    let (home, _away) = bare_and_stocked(&bed, &format!("software = {names:?}"));
    assert_eq!(home.run("--needs tool59999", "echo $GRIDMOOT_SITE").ok(), "away");
    let is_claimed = |name: &String| post(&home, "jobs/check", &format!(r#""needs": ["{name}"]"#)).is_array();
    let claimed = (0..100).map(|number| format!("other{number}")).find(is_claimed).unwrap();
    let job = home.submit(&format!("--needs {claimed}"), "true");
    home.await_word(&job, &format!("turns the job away: it has no module or software named {claimed}"));
}

#[test]
fn a_data_set_is_shown_read_only_to_the_jobs_that_name_it() {
    let bed = Bed::default();
    write(&bed, "genome/chr1", "ACGT");
    let settings =
        format!("data = {{ Ref-Genome = {:?}, gone = {:?} }}", bed.path("genome"), bed.path("gone"));
    let (home, _away) = bare_and_stocked(&bed, &settings);
    home.write(
        "job.toml",
        "data = 'ref-genome'\ncommand = 'cd $GRIDMOOT_DATA_REF_GENOME; cat chr1; touch new'",
    );
    assert_eq!(home.cli("run job.toml").complains(&["Read-only"]).stdout, "ACGT");
    home.run("--site away", &format!("test -e {}", bed.path("genome").display())).exits(1);
    home.run("--data gone", "true").complains(&["home has no data set gone", "away has no data set gone"]);
}

#[test]
fn a_dry_run_says_which_hardware_is_lacking_and_who_has_room() {
    let bed = Bed::default();
    let (home, away) =
        bare_and_stocked(&bed, "gpus = 1\ngpu_model = 'A100'\ngpu_memory = '40G'\nscratch = '1G'");
    let report = home.cli("submit --dry-run --gpus 1 --gpu-model a100 --gpu-memory 32G -- true").ok();
    assert!(report.contains("home states no GPU model"), "{report}");
    assert!(report.contains("away can run it; default@local has room now"), "{report}");
    home.run("--gpu-memory 80G", "true")
        .complains(&["away has GPU memory 40.0 GiB and the job needs 80.0 GiB"]);
    home.run("--site away --scratch 2G", "true").complains(&["away has scratch space 1.0 GiB"]);
    away.submit("", &bed.hold_at("go"));
    bed.await_starts(1);
    let report = away.cli("submit --dry-run --site away -- true").ok();
    assert!(report.contains("it would wait behind the jobs in default@local"), "{report}");
}

#[test]
fn partitions_and_constraints_are_translated_or_keep_the_job_at_home() {
    let bed = Bed::default();
    let tables = "gpus = 1\ngpu_model = 'v100'\n[partitions]\nBig-Mem = { features = 'fat' }\n\
                  [constraints]\nampere = { gpu_model = 'a100' }\nhopper = { gpu_model = 'h100' }";
    let home = bed.site("home").slots(1).manager_setting(tables).start();
    let away =
        bed.site("away").slots(1).manager_setting("gpus = 1\ngpu_model = 'a100'\nfeatures = 'Fat'").start();
    bed.await_mesh(&[&home, &away]);
    let fitting = |words: &str| {
        let verdicts = post(&home, "jobs/check", words);
        let fits = verdicts.as_array().unwrap().iter().filter(|verdict| verdict["fits"] == true);
        Vec::from_iter(fits.map(|verdict| verdict["site"].as_str().unwrap())).join(" ")
    };
    assert_eq!(fitting(r#""partitions": ["big-mem"]"#), "away");
    assert_eq!(fitting(r#""constraints": ["hopper|Ampere"]"#), "away");
    assert_eq!(fitting(r#""partitions": ["default"]"#), "away home");
    assert_eq!(fitting(r#""partitions": ["default"], "resources": {"gpus": 1}"#), "home");
    assert_eq!(fitting(r#""partitions": ["nowhere"]"#), "home");
    assert_eq!(
        post(&home, "jobs", r#""constraints": ["ib"]"#)["remarks"][0],
        "the job stays at home, whose site file does not translate the constraint ib; only Slurm is given such a constraint"
    );
}

/// Sends a job with these members to the site's socket.
fn post(site: &Site, path: &str, members: &str) -> serde_json::Value {
    let body = format!(r#"{{"command": ["true"], {members}}}"#);
    let mut socket = UnixStream::connect(site.dir.join("api.sock")).unwrap();
    let head = format!(
        "POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: application/json"
    );
    write!(socket, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let answer = std::io::read_to_string(socket).unwrap();
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}
