//! Machines made of namespaces, and a private network between them that can be cut. They need root.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use crate::{Ran, SitePlan, await_that};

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

    /// Runs a site's node here, listening at this address.
    pub fn put<'a>(&self, site: SitePlan<'a>, address: &str) -> SitePlan<'a> {
        let launcher = ["nsenter", "--net", "--mount", "--target", &self.pid().to_string()];
        site.within(launcher.map(str::to_owned).into(), address.parse().unwrap())
    }

    /// Makes this hosts file all that it knows of names.
    pub fn know_only(&self, directory: &Path, hosts: &str) {
        for (name, text) in [("hosts", hosts), ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files")]
        {
            let own = directory.join(format!("{name}-{}", self.pid()));
            std::fs::write(&own, format!("{text}\n")).unwrap();
            self.shell(0, &format!("mount --bind {} /etc/{name}", own.display())).ok();
        }
    }

    /// Starts a program, whose input stays open and which is killed when the result is dropped.
    pub fn serve(&self, command: &str) -> Service {
        let launcher = self.launcher(0);
        let mut service = Command::new(&launcher[0]);
        service.args(&launcher[1..]).args(command.split(' ')).stdin(Stdio::piped()).stdout(Stdio::null());
        Service(service.spawn().unwrap())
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

pub struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// What a NAT does with the port that a connection comes from.
#[derive(Clone, Copy)]
pub enum Ports {
    Kept,
    /// No hole can be punched through two of these.
    Random,
}

/// Machines on one switch, numbered from 0. It is connected to nothing else.
pub struct Network {
    pub machines: Vec<Machine>,
    switch: Machine,
}

impl Network {
    pub fn of(count: usize) -> Self {
        let (switch, machines) = (Machine::boot(), Vec::from_iter((0..count).map(|_| Machine::boot())));
        switch.shell(0, "ip link add switch type bridge; ip link set switch up").ok();
        for (number, machine) in machines.iter().enumerate() {
            let (port, pid, ip) = (format!("port{number}"), machine.pid(), Self::ip(number));
            switch.shell(0, &format!("ip link add {port} type veth peer name wire netns {pid}; ip link set {port} master switch up")).ok();
            let rules = "table ip faults { set deaf_to { type ipv4_addr; }; \
                         chain arriving { type filter hook prerouting priority raw; ip saddr @deaf_to drop; }; }";
            machine
                .shell(
                    0,
                    &format!(
                        "ip address add {ip}/24 dev wire; ip link set wire up; echo '{rules}' | nft -f -"
                    ),
                )
                .ok();
        }
        Self { machines, switch }
    }

    pub fn ip(number: usize) -> String {
        format!("192.0.2.{}", number + 1)
    }

    pub fn put<'a>(&self, number: usize, site: SitePlan<'a>) -> SitePlan<'a> {
        self.machines[number].put(site, &format!("{}:7410", Self::ip(number)))
    }

    /// Makes a machine a NAT that lets nothing in, and returns a new one behind it, at 10.0.0.2.
    pub fn behind(&self, router: usize, ports: Ports) -> Machine {
        let (inside, random) =
            (Machine::boot(), if matches!(ports, Ports::Random) { "fully-random" } else { "" });
        let rules = format!(
            "table ip nat {{ \
               chain out {{ type nat hook postrouting priority srcnat; oifname wire masquerade {random}; }}; \
               chain own {{ type filter hook input priority 0; iifname wire drop; }}; \
               chain through {{ type filter hook forward priority 0; iifname wire ct state new drop; }}; }}"
        );
        let route = format!(
            "ip link add inside type veth peer name wire netns {}; ip address add 10.0.0.1/24 dev inside; \
             ip link set inside up; sysctl -qw net.ipv4.ip_forward=1; echo '{rules}' | nft -f -",
            inside.pid()
        );
        self.machines[router].shell(0, &route).ok();
        let join =
            "ip address add 10.0.0.2/24 dev wire; ip link set wire up; ip route add default via 10.0.0.1";
        inside.shell(0, join).ok();
        inside
    }

    /// Delays each packet to and from a machine, and loses some, for as long as the result is kept.
    /// Not every kernel has netem, so they pass through VDE's wirefilter.
    pub fn impair(&self, number: usize, directory: &Path, millis: u32, loss_percent: u32) -> [Service; 2] {
        let (near, far, hub) = (format!("near{number}"), format!("far{number}"), directory.display());
        let rewire = format!(
            "ip link add side{number} type bridge; ip link set side{number} up; \
             ip tuntap add {near} mode tap; ip link set {near} master side{number} up; \
             ip tuntap add {far} mode tap; ip link set {far} master switch up; \
             ip link set port{number} master side{number}"
        );
        self.switch.shell(0, &rewire).ok();
        let hub_process = self.switch.serve(&format!("vde_switch --hub --tap {near} --sock {hub}"));
        await_that("the hub to listen", || directory.join("ctl").exists());
        [
            self.switch.serve(&format!("wirefilter -v {hub}:tap://{far} -d {millis} -l {loss_percent}")),
            hub_process,
        ]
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
