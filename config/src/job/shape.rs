//! From amounts for each node, task, CPU or GPU to the totals of the model.

use gridmoot_protocol::resources::{CPUS, GPUS, MEMORY};

use super::JobFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Per {
    Job,
    Node,
    Task,
    Cpu,
    Gpu,
}

#[derive(Debug, Default)]
pub(super) struct Shape {
    pub nodes: Option<u64>,
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
    pub cpus: Option<(u64, Per)>,
    pub gpus: Option<(u64, Per)>,
    pub memory: Option<(u64, Per)>,
}

impl Shape {
    pub fn total_gpus(&self) -> u64 {
        self.total(self.gpus)
    }

    pub fn fill(&self, job: &mut JobFile) {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        job.tasks = self.task_count().map(narrow);
        job.nodes = self.node_count().map(narrow);
        job.tasks_per_node = self.tasks_per_node.map(narrow);
        for (name, amount) in [(CPUS, self.cpus), (GPUS, self.gpus), (MEMORY, self.memory)] {
            job.resources.quantities.set(name, self.total(amount));
        }
    }

    fn task_count(&self) -> Option<u64> {
        self.tasks.or_else(|| Some(self.tasks_per_node?.saturating_mul(self.nodes.unwrap_or(1))))
    }

    /// Where the tasks do not fill their nodes evenly, the number is the scheduler's to choose.
    fn node_count(&self) -> Option<u64> {
        self.nodes.or_else(|| {
            let (tasks, each) = (self.task_count()?, self.tasks_per_node?);
            (tasks <= each || tasks.is_multiple_of(each)).then(|| self.count(Per::Node))
        })
    }

    fn total(&self, amount: Option<(u64, Per)>) -> u64 {
        amount.map_or(0, |(each, per)| each.saturating_mul(self.count(per)))
    }

    /// No reader counts CPUs or GPUs by the CPU, or GPUs by the GPU, so this ends.
    fn count(&self, per: Per) -> u64 {
        let fewest_nodes = || Some(self.tasks?.div_ceil(self.tasks_per_node?.max(1)));
        match per {
            Per::Job => 1,
            Per::Node => self.nodes.or_else(fewest_nodes).unwrap_or(1),
            Per::Task => self.task_count().or(self.nodes).unwrap_or(1),
            Per::Cpu => self.total(self.cpus.or(Some((1, Per::Task)))),
            Per::Gpu => self.total_gpus(),
        }
    }
}
