//! Jobs that use this machine's real module system, which the node finds by itself.

use std::{fs, os::unix::fs::PermissionsExt};

use gridmoot_testbed::{
    Bed,
    cluster::{Cluster, System},
};

/// Installs two versions of a program with a module each, and returns the manager's settings.
fn install_tool(bed: &Bed) -> String {
    fs::create_dir_all(bed.path("modules/Tool")).unwrap();
    for version in ["1.9-foss", "2.0-foss"] {
        let programs = bed.path("shared").join(version);
        fs::create_dir(&programs).unwrap();
        fs::write(programs.join("tool"), format!("#!/bin/sh\necho {version}")).unwrap();
        fs::set_permissions(programs.join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
        let modulefile = format!("#%Module\nprepend-path PATH {}\n", programs.display());
        fs::write(bed.path("modules/Tool").join(version), modulefile).unwrap();
    }
    fs::write(bed.path("modules/broken"), "#%Module\nerror {no licence}\n").unwrap();
    format!("module_path = {:?}\naliases = {{ 'old/1' = 'Tool/1.9-foss' }}", bed.path("modules"))
}

#[test]
fn modules_are_loaded_by_alias_and_by_version_with_a_sandbox_and_without() {
    for isolation in
        ["", "[[manager.share]]\nqueue = 'open'\nisolation = 'trusted'\ntrusted_users = 'root@home'"]
    {
        let bed = Bed::default();
        let settings = format!("{}\n{isolation}", install_tool(&bed));
        let home = bed.site("home").slots(1).manager_setting(&settings).start();
        assert_eq!(home.cli("run --needs tool -- tool").ok(), "2.0-foss");
        assert_eq!(home.cli("run --needs tool/1 -- tool").ok(), "1.9-foss");
        home.write("job.sh", "set -eu\nmodule purge\ncommand -v tool || true\nmodule load old/1\ntool");
        for shell in ["bash", "bash -l", "sh"] {
            assert_eq!(
                home.cli(&format!("run --needs tool --input job.sh -- {shell} job.sh")).ok(),
                "1.9-foss"
            );
        }
        home.run("--needs broken", "true").complains(&["cannot load the module broken"]);
    }
}

#[test]
fn a_script_for_a_shell_other_than_bash_has_its_modules() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).manager_setting(&install_tool(&bed)).start();
    for shell in ["/bin/csh -f", "/bin/tcsh", "/usr/bin/env sh", "/bin/dash"] {
        home.write("job.sh", format!("#!{shell}\n#SBATCH -t 1\nmodule load old/1\ntool\necho $1\n"));
        assert_eq!(home.cli("run --anywhere job.sh -- first").ok(), "1.9-foss\nfirst", "{shell}");
    }
}

#[test]
fn a_job_finds_its_module_on_a_slurm_host() {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", 1);
    let (home, _away) = crate::slurm::pair(&bed, &slurm, &install_tool(&bed));
    assert_eq!(
        home.run("--needs old/1", "tool; module purge; module load Tool; tool").ok(),
        "1.9-foss\n2.0-foss"
    );
}

#[test]
fn one_slurm_array_script_gives_the_same_on_slurm_htcondor_and_local_and_avoids_a_site_without_its_module() {
    let bed = Bed::default();
    let clusters = [System::Slurm, System::HtCondor]
        .map(|system| Cluster::start(&bed, system, &format!("the{}", system.kind()), 2, ""));
    let (home, settings) = (bed.site("home").slots(4).start(), install_tool(&bed));
    let hosts = clusters.each_ref().map(|cluster| cluster.host(bed.site(cluster.system.kind()), &settings));
    let local = bed.site("local").slots(2).manager_setting(&settings).start();
    bed.await_mesh(&[&home, &hosts[0], &hosts[1], &local]);
    ["2", "5", "8"].iter().for_each(|index| home.write(&format!("in/{index}"), format!("input {index}\n")));
    home.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH --array=2-8:3%2 --mem=50M -t 2 -o %x-%a.log\n#MOOT --input in/{index}\n\
         module load old/1\nsrun tool\nsrun cat in/$SLURM_ARRAY_TASK_ID\n\
         echo $SLURM_ARRAY_TASK_COUNT $SLURM_NTASKS $SLURM_CPUS_PER_TASK\n",
    );
    home.cli("submit --site home job.sh").complains(&["has no module or software named old/1"]);
    let jobs = ["slurm", "htcondor", "local"]
        .map(|site| (site, home.cli(&format!("submit --name {site} --site home,{site} job.sh")).ok()));
    for (site, job) in jobs {
        home.wait(&job).ok();
        assert_eq!(home.status(&job)["sites"][site], 3);
        for index in [2, 5, 8] {
            assert_eq!(
                home.read(&format!("{site}-{index}.log")),
                format!("1.9-foss\ninput {index}\n3 1 1\n")
            );
        }
    }
}
