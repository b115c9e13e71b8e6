//! System calls that reach past the namespaces.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

const DENIED: [libc::c_long; 6] = [
    // The node's keyrings, which may hold its Kerberos tickets.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // It can open sockets without passing this filter.
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    libc::SYS_userfaultfd,
];
/// On x86-64 each call has a second number, with this bit set.
const X32_BIT: libc::c_long = 0x4000_0000;

/// Applies to this process and all that it starts. It also stops setuid programs from gaining rights.
pub(crate) fn apply() -> anyhow::Result<()> {
    // Sockets to the hypervisor belong to no network namespace.
    let vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?;
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = DENIED.map(|call| (call, Vec::new())).into();
    rules.insert(libc::SYS_socket, vec![SeccompRule::new(vec![vsock])?]);
    rules.extend(rules.clone().into_iter().map(|(call, rules)| (call | X32_BIT, rules)));
    let denial = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denial, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
