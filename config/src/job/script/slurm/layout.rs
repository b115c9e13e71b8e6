//! How sbatch derives tasks, nodes and CPUs from one another.

use std::collections::BTreeMap;

use crate::job::shape::{Per, Shape};

/// The options that bear on the shape, and have no place of their own in it.
#[derive(Default)]
pub struct Layout {
    pub most_nodes: Option<u64>,
    pub gpus: Option<u64>,
    pub gpus_per_node: Option<u64>,
    pub gpus_per_task: Option<u64>,
    pub gpus_per_socket: Option<u64>,
    /// For each node too, but `--gres` is an option of its own.
    pub gres_gpus: Option<u64>,
    pub cpus_per_gpu: Option<u64>,
    pub tasks_per_gpu: Option<u64>,
    /// Sockets in a node, cores in a socket, threads in a core.
    pub hardware: [Option<u64>; 3],
    pub overcommit: bool,
    /// By the option that names it, since repeating an option takes back its model.
    pub gpu_models: BTreeMap<String, String>,
}

impl Layout {
    pub fn settle(&self, shape: &mut Shape) {
        let quotient =
            |all: Option<u64>, each: Option<u64>| all?.checked_div(each?).filter(|count| *count > 0);
        shape.nodes = shape.nodes.or(quotient(self.gpus, self.gres_gpus.or(self.gpus_per_node)));
        let gpus = [
            (self.gpus, Per::Job),
            (self.gres_gpus, Per::Node),
            (self.gpus_per_node, Per::Node),
            (self.gpus_per_socket.map(|each| each.saturating_mul(self.hardware[0].unwrap_or(1))), Per::Node),
            (self.gpus_per_task, Per::Task),
        ];
        shape.gpus = gpus.into_iter().find_map(|(count, per)| Some((count.filter(|count| *count > 0)?, per)));
        if shape.tasks.is_none() && shape.tasks_per_node.is_none() {
            shape.tasks = quotient(self.gpus, self.gpus_per_task).or_else(|| self.implied_tasks(shape));
        }
        if let (Some(tasks), Some(each), None) = (shape.tasks, self.tasks_per_gpu, shape.gpus) {
            shape.gpus = Some((tasks.div_ceil(each), Per::Job));
        }
        if let (Some(tasks), Some(least)) = (shape.tasks, shape.nodes) {
            let needed = shape.tasks_per_node.map_or(1, |each| tasks.div_ceil(each));
            shape.nodes = Some(needed.min(self.most_nodes.unwrap_or(least)).max(least).min(tasks));
        }
        if let (Some(each), Some(tasks), None) = (self.gpus_per_task, shape.tasks, shape.nodes) {
            // Slurm adds nodes until every task has its own.
            if each.saturating_mul(tasks) > shape.total_gpus() {
                shape.gpus = Some((each, Per::Task));
            }
        }
        if let (Some(each), None, Some(_)) = (self.cpus_per_gpu, shape.cpus, shape.gpus) {
            // Each task still gets a CPU.
            shape.cpus =
                Some((shape.total_gpus().saturating_mul(each).max(shape.tasks.unwrap_or(1)), Per::Job));
        }
        if self.overcommit {
            shape.cpus = Some((1, Per::Node));
        }
    }

    fn implied_tasks(&self, shape: &Shape) -> Option<u64> {
        if let Some(each) = self.tasks_per_gpu.filter(|_| shape.gpus.is_some()) {
            return Some(shape.total_gpus().saturating_mul(each));
        }
        let per_node = self.hardware.into_iter().flatten().reduce(u64::saturating_mul)?;
        Some(shape.nodes?.saturating_mul(per_node))
    }
}
