//! Batch scripts, on hosts that run another batch system than the one they were written for.

use gridmoot_testbed::Bed;

#[test]
fn a_slurm_array_has_its_variables_log_names_and_srun() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    home.write("words", "in\n");
    home.write(
        "job.sh",
        "#!/bin/bash -l\r\n#SBATCH -J count -a 3-9:3 -c 2 -o logs/%x-%3a.log\r\n#MOOT --input words\r\n\
         cd $SLURM_SUBMIT_DIR\r\nv=SLURM_ARRAY_TASK_\r\nfor n in ID COUNT MIN MAX STEP; do srun -un1 --mpi pmi2 printenv $v$n; done\r\n\
         echo $1 $SLURM_CPUS_PER_TASK $((SLURM_JOB_ID - SLURM_ARRAY_JOB_ID)) $(scontrol show hostnames) >&2\r\n\
         PATH=$GRIDMOOT_COMMANDS:$PATH sh -c 'srun -i words -o copy.%2a --export=ALL,A=b sh -c \"cat; echo \\$A\"'\r\n",
    );
    let job = home.cli("submit job.sh -- first").ok();
    home.wait(&job).ok();
    assert_eq!(home.read("logs/count-006.log"), "6\n3\n3\n9\n3\nfirst 2 6 localhost\n");
    assert_eq!(home.read("copy.09"), "in\nb\n");
    assert!(home.cli(&format!("logs {job}")).ok().contains("first 2 9 localhost"));
}

#[test]
fn srun_refuses_several_tasks_rather_than_start_one() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("job.sh", "#!/bin/sh\n#SBATCH -o log\nsrun -n 4 touch ran\n");
    home.cli("run --anywhere job.sh").exits(1);
    assert!(home.read("log").contains("starts one task, not 4"));
}

#[test]
fn pbs_and_grid_engine_scripts_have_their_own_variables_and_logs() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    home.write("a.pbs", "#!/bin/sh\n#PBS -N one -J 4-5 -l select=1:ncpus=2\ncd $PBS_O_WORKDIR\necho $NCPUS $(wc -l <$PBS_NODEFILE) >pbs$PBS_ARRAY_INDEX\necho ${PBS_JOBID%%[*} >id$PBS_ARRAY_INDEX; echo slip >&2");
    home.cli("run --anywhere a.pbs").ok();
    assert_eq!(home.read("pbs5"), "2 1\n");
    assert_eq!(home.read(&format!("one.e{}.4", home.read("id4").trim())), "slip\n");

    home.write(
        "b.sge",
        "#!/bin/sh\n#$ -cwd -pe smp 2 -o kept.log\necho $NSLOTS $SGE_TASK_ID; echo $JOB_ID >id",
    );
    home.write("kept.log", "earlier\n");
    let ran = home.cli("run --anywhere b.sge");
    assert!(ran.stderr.contains("cannot append"), "{ran:?}");
    assert_eq!(ran.ok(), "2 undefined");
    assert_eq!(home.read("kept.log"), "earlier\n");
    assert_eq!(home.read(&format!("kept.log.{}", home.read("id").trim())), "2 undefined\n");
}

#[test]
fn a_signal_warns_the_script_or_its_tasks_before_the_time_limit() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let waits = "trap \"echo warned; exit 0\" USR1; while :; do sleep 0.05 & wait; done";
    for (target, body) in [("B:", waits.to_owned()), ("", format!("srun sh -c '{waits}'"))] {
        home.write(
            "job.sh",
            format!("#!/bin/sh\n#SBATCH -t 1 --signal={target}USR1@58 -e /dev/null\n{body}\n"),
        );
        assert_eq!(home.cli("run --anywhere job.sh").ok(), "warned");
    }
}

#[test]
fn a_log_outside_the_submit_directory_comes_home_inside_it_and_a_plain_script_finds_its_files() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("table", "rows\n");
    home.write("job.sh", "#!/bin/sh\n#SBATCH -o /scratch/logs/%x.out -i table -J tally\ncat; touch other\n");
    let ran = home.cli("run --anywhere --output other job.sh");
    assert!(ran.stderr.contains("comes home as {name}.out"), "{ran:?}");
    assert_eq!(home.read("tally.out"), "rows\n");

    home.write("plain.sh", "#!/bin/sh\ncat \"$(dirname \"$0\")/table\"\n");
    assert_eq!(home.cli("run --input table plain.sh").ok(), "rows");
}

#[test]
fn a_log_that_is_renamed_replaces_no_file_and_makes_no_odd_directory() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("notes", "precious\n");
    home.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH -o /scratch/notes -e ~/logs/slips\necho $SLURM_JOB_ID; echo slip >&2\n",
    );
    let number = home.cli("run --anywhere job.sh").ok();
    assert_eq!([home.read("notes"), home.read("slips")], ["precious\n", "slip\n"]);
    assert_eq!(home.read(&format!("notes.{number}")).trim(), number);
}

#[test]
fn an_array_from_an_option_gives_each_element_of_a_pbs_script_its_own_log() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    home.write(
        "a.pbs",
        "#PBS -N one -j oe\n[[ $PBS_ARRAY_INDEX ]] && echo ${PBS_JOBID%%[*} | tee id$PBS_ARRAY_INDEX",
    );
    home.cli("run --anywhere --array 1-2 a.pbs").ok();
    assert_eq!(home.read(&format!("one.o{}.2", home.read("id2").trim())), home.read("id2"));
}

#[test]
fn a_script_keeps_the_sh_of_its_home_and_its_owner_hears_of_what_stays_there() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    std::os::unix::fs::symlink("/bin/bash", bed.path("sh")).unwrap();
    let body =
        "#SBATCH -t 1\n[[ a ]] && echo kept | sed '/nowhere/d'\ndate >\"$HOME\"/lost\nexit\nconda activate\n";
    home.write("job.sh", format!("#!{}\n{body}", bed.path("sh").display()));
    let ran = home.cli("run --anywhere job.sh");
    assert!(ran.stderr.contains("the script names $HOME (line 4). It"), "{ran:?}");
    assert!(ran.stderr.contains("add --needs conda"), "{ran:?}");
    assert_eq!(ran.ok(), "kept");
}

#[test]
fn a_gpu_script_has_slurms_variables_and_sruns_switches_take_no_word() {
    let bed = Bed::default();
    let home = bed.site("home").slots(2).manager_setting("gpus = 2").start();
    home.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --gpus-per-node=2 -c 2\n\
         srun --out=seen --spread-job echo $SLURM_GPUS_PER_NODE $SLURM_CPUS_PER_GPU $SLURM_JOB_GPUS\n",
    );
    home.cli("run --anywhere job.sh").ok();
    assert_eq!(home.read("seen"), "2 1 0,1\n");
}
