//! Machines made of namespaces, and a private network between them that can be cut. They need root.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use crate::{Ran, SitePlan};

/// Network and mount namespaces, which last as long as this does.
pub struct Machine(Child);

impl Machine {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn boot() -> Self {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "--mount", "sh", "-c", "ip link set lo up && echo ready && exec cat"]);
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.expect("it needs root and iproute2").unwrap(), "ready");
        Self(holder)
    }

    pub fn launcher(&self, account: u32) -> Vec<String> {
        let enter = format!("nsenter --target {} --net --mount", self.0.id());
        let switch = format!("setpriv --reuid {account} --regid {account} --clear-groups");
        format!("{enter} {switch}").split(' ').map(str::to_owned).collect()
    }

    pub fn shell(&self, account: u32, script: &str) -> Ran {
        let launcher = self.launcher(account);
        let mut command = Command::new(&launcher[0]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        Ran::of(command.args(&launcher[1..]).args(["sh", "-ec", script]))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}

/// Machines on one switch, numbered from 0. It is connected to nothing else.
pub struct Network {
    pub machines: Vec<Machine>,
    _switch: Machine,
}

impl Network {
    pub fn of(count: usize) -> Self {
        let (switch, machines) = (Machine::boot(), Vec::from_iter((0..count).map(|_| Machine::boot())));
        switch.shell(0, "ip link add switch type bridge; ip link set switch up").ok();
        for (number, machine) in machines.iter().enumerate() {
            let (port, pid, ip) = (format!("port{number}"), machine.pid(), Self::ip(number));
            switch.shell(0, &format!("ip link add {port} type veth peer name wire netns {pid}; ip link set {port} master switch up")).ok();
            let rules = "table ip faults { set deaf_to { type ipv4_addr; }; \
                         chain input { type filter hook input priority 0; ip saddr @deaf_to drop; }; }";
            machine
                .shell(
                    0,
                    &format!(
                        "ip address add {ip}/24 dev wire; ip link set wire up; echo '{rules}' | nft -f -"
                    ),
                )
                .ok();
        }
        Self { machines, _switch: switch }
    }

    fn ip(number: usize) -> String {
        format!("192.0.2.{}", number + 1)
    }

    pub fn put<'a>(&self, number: usize, site: SitePlan<'a>) -> SitePlan<'a> {
        let launcher =
            ["nsenter", "--net", "--target", &self.machines[number].pid().to_string()].map(str::to_owned);
        site.within(launcher.into(), format!("{}:7410", Self::ip(number)).parse().unwrap())
    }

    /// In one direction only.
    pub fn cut(&self, from: usize, to: usize) {
        self.machines[to]
            .shell(0, &format!("nft add element ip faults deaf_to {{ {} }}", Self::ip(from)))
            .ok();
    }

    /// Lets everything reach this machine again.
    pub fn mend(&self, to: usize) {
        self.machines[to].shell(0, "nft flush set ip faults deaf_to").ok();
    }

    pub fn throttle(&self, from: usize, rate: &str) {
        self.machines[from]
            .shell(0, &format!("tc qdisc add dev wire root tbf rate {rate} burst 128k latency 500ms"))
            .ok();
    }

    pub fn bytes_sent(&self, from: usize) -> u64 {
        let link = self.machines[from].shell(0, "ip -json -statistics link show wire").json();
        link[0]["stats64"]["tx"]["bytes"].as_u64().unwrap()
    }
}
