use std::time::Duration;

use gridmoot_config::site::{Address, Driver, Locator, System, Transport};
use gridmoot_protocol::{
    placement::{Placement, Strategy},
    share::Isolation,
};

use crate::{SITE, assert_refused, site};

const HEAD: &str = "site = 'north'\nlisten = '0.0.0.0:7410'\n";

#[test]
fn the_settings_of_the_site_are_read() {
    let read = site(SITE).unwrap();
    assert_eq!(read.site.as_str(), "north");
    assert_eq!(read.listen, Address { host: "0.0.0.0".into(), port: 7410 });
    assert_eq!(read.addresses, [Address { host: "login.example.org".into(), port: 7410 }]);
    assert_eq!(read.transports, [Transport::Tcp]);
    assert_eq!(read.api.unwrap().to_string(), "127.0.0.1:7411");
    assert_eq!(read.spool, Some("/scratch/gridmoot".into()));
}

#[test]
fn placement_is_read() {
    assert_eq!(site(HEAD).unwrap().placement, Placement::default());
    let read = site(format!("{HEAD}[placement]\nstrategy = 'Queued_at_3'\nfan-out = 64\nbroker = 'hub'"));
    let expected = Placement {
        strategy: Strategy::QueuedAt(3),
        fan_out: 64,
        broker: "hub".parse().ok(),
        reciprocity: false,
    };
    assert_eq!(read.unwrap().placement, expected);
}

#[test]
fn a_slurm_manager_is_read() {
    let manager = site(SITE).unwrap().managers.remove(0);
    assert_eq!(
        (manager.name.as_str(), manager.defaults.policy.lend_percent, manager.defaults.policy.max_seconds),
        ("slurm", 25, Some(86_400))
    );
    assert_eq!(manager.defaults.expose, [std::path::Path::new("/opt/software")]);
    assert_eq!(manager.shares[&"Short".parse().unwrap()].account, Some("federation".parse().unwrap()));
    let Driver::Batch(batch) = manager.driver else { panic!("{manager:?}") };
    assert_eq!(batch.locators, [(Locator::SLURM_CONF, "/etc/slurm/slurm.conf".into())].into());
    assert_eq!((batch.system, batch.poll), (System::Slurm { memory_per_cpu: true }, Duration::from_secs(5)));
}

#[test]
fn what_a_kind_cannot_honour_is_refused() {
    for (kind, setting, line, cause) in [
        ("htcondor", "qos = 'low'", 3, "`qos` means nothing to a htcondor manager"),
        ("pbs", "[[manager.share]]\nqueue = 'a'\nqos = 'low'", 5, "`qos` means nothing to a pbs manager"),
        ("local", "[[manager.share]]\nqueue = 'a'\naccount = 'b'", 5, "`account` means nothing"),
        ("gridengine", "slurm_conf = '/etc/slurm.conf'", 3, "`slurm_conf` means nothing"),
        ("gridengine", "memory_per_cpu = true", 3, "`memory_per_cpu` means nothing"),
        ("slurm", "parallel_environment = 'smp'", 3, "`parallel_environment` means nothing"),
        ("slurm", "max_array = 0", 5, "zero"),
        ("script", "", 3, "needs `script`"),
    ] {
        assert_refused(site(format!("{HEAD}[[manager]]\nkind = '{kind}'\n{setting}")), line, cause);
    }
}

#[test]
fn a_local_manager_is_read() {
    let manager = site(SITE).unwrap().managers.remove(1);
    assert_eq!(manager.name.as_str(), "desk");
    assert_eq!(manager.defaults.policy.isolation, Isolation::Trusted(["Ada@north".parse().unwrap()].into()));
    let Driver::Local(local) = manager.driver else { panic!("{manager:?}") };
    assert_eq!((local.slots, local.memory), (Some(8), Some(16 << 30)));
    assert_eq!(local.resources.quantities.get("gpus"), 2);
    assert_eq!(local.resources.attributes, [("arch".parse().unwrap(), "x86_64".into())].into());
}

#[test]
fn by_default_nothing_is_lent_or_exposed_and_jobs_are_sandboxed() {
    let read = site(format!("{HEAD}[[manager]]\nkind = 'local'")).unwrap();
    let manager = &read.managers[0];
    assert_eq!(
        (manager.defaults.policy.lend_percent, &manager.defaults.policy.isolation),
        (0, &Isolation::Sandbox)
    );
    assert!(manager.defaults.expose.is_empty());
    assert_eq!((read.api, read.transports.as_slice()), (None, Transport::ALL));
}

#[test]
fn no_slots_make_a_site_that_only_submits() {
    assert_eq!(site(format!("{HEAD}[[manager]]\nkind = 'local'\nslots = 0")).unwrap().managers, []);
}

#[test]
fn the_api_is_plain_only_on_loopback() {
    for (written, tls) in [
        ("localhost:1", false),
        ("[::1]:1", false),
        ("https://127.0.0.1:1", true),
        ("0.0.0.0:1", true),
        ("[::]:1", true),
        ("login1.example.org:1", true),
    ] {
        assert_eq!(site(format!("{HEAD}api = '{written}'")).unwrap().api.unwrap().tls, tls, "{written}");
    }
}

#[test]
fn a_bad_setting_of_the_site_is_refused_at_its_line() {
    for (setting, cause) in [
        ("api = 'http://0.0.0.0:7411'", "is not HOST:PORT"),
        ("addresses = 'login.example.org'", "is not HOST:PORT"),
        ("addresses = 'login.example.org:65536'", "is not HOST:PORT"),
        ("addresses = '192.0.2.300:7410'", "is not HOST:PORT"),
        ("transports = ['udp']", "choose from quic, tcp"),
        ("spool = '~/spool'", "an absolute path"),
        ("lend = 50", "unknown setting `lend`"),
        ("placement = 'isolated'", "a table, with `strategy`"),
        ("placement.strategy = 'fastest'", "use late-binding, isolated"),
        ("placement.strategy = 'queued-at-0'", "K from 1 to 64"),
        ("placement.fan_out = 0", "isolated"),
        ("placement.fan_out = 65", "from 1 to 64"),
        ("placement.broker = 'the hub'", "the hub"),
        ("placement.brokers = 'hub'", "unknown setting `brokers`"),
    ] {
        assert_refused(site(format!("{HEAD}{setting}")), 3, cause);
    }
}

#[test]
fn a_bad_setting_of_a_manager_is_refused_at_its_line() {
    for (setting, cause) in [
        ("lend = 101", "from 0 to 100"),
        ("lend = 0.5", "whole percentage"),
        ("lent = 50", "unknown setting `lent`"),
        ("isolation = 'none'", "choose from sandbox"),
        ("trusted_users = 'ada'", "write name@site"),
        ("max_time = 24", "has no unit"),
        ("name = 'a b'", "is not a name"),
    ] {
        assert_refused(site(format!("{HEAD}[[manager]]\nkind = 'local'\n{setting}")), 5, cause);
    }
}

#[test]
fn settings_that_disagree_are_refused_at_their_manager() {
    for (setting, cause) in [
        ("poll = '5s'", "`poll` means nothing to a local manager"),
        ("isolation = 'trusted'", "name their users"),
        ("trusted_users = 'ada@north'", r#"needs isolation = "trusted""#),
    ] {
        assert_refused(site(format!("{HEAD}[[manager]]\nkind = 'local'\n{setting}")), 3, cause);
    }
}

#[test]
fn the_second_manager_of_one_name_is_refused() {
    let managers = "[[manager]]\nkind = 'local'\n".repeat(2);
    assert_refused(site(format!("{HEAD}{managers}")), 5, "two managers are named local");
}

#[test]
fn a_missing_setting_is_named() {
    assert_refused(site("site = 'north'"), 1, "`listen`");
    assert_refused(site(format!("{HEAD}[[manager]]\nlend = 5")), 3, "`kind`");
}

#[test]
fn mistakes_about_software_and_hardware_are_named() {
    for (settings, complaint) in [
        ("aliases = { 'a b' = 'gcc' }", "\"a b\" is not the name of a module"),
        ("aliases = { R = 'R/4', r = 'R/3' }", "the alias r is set twice"),
        ("modules = false\nmodule_path = '/apps'", "with modules = false"),
        ("data = { genome = 'ref' }", "must be an absolute path"),
        ("data = { a-b = '/a', A_B = '/b' }", "would both be GRIDMOOT_DATA_A_B"),
        ("[constraints]\nib = 'yes'", "{} for any machine"),
        ("[partitions]\ngpu = { model = 'a100' }", "unknown setting `model`"),
    ] {
        let text = format!("site = 'a'\nlisten = '127.0.0.1:1'\n[[manager]]\nkind = 'slurm'\n{settings}");
        let source =
            gridmoot_config::source::Source::from_bytes("site.toml".into(), text.as_bytes()).unwrap();
        let error = gridmoot_config::site::SiteFile::parse(&source).unwrap_err().to_string();
        assert!(error.starts_with("site.toml:") && error.contains(complaint), "{error}");
    }
}

#[test]
fn an_oidc_issuer_needs_tls_and_a_way_to_name_users() {
    let with =
        |issuer: &str, more: &str| site(format!("{HEAD}[oidc]\nissuer = '{issuer}'\naudience = 'a'\n{more}"));
    let oidc = with("https://id.example/", "suffix = '@x'").unwrap().oidc.unwrap();
    assert_eq!((oidc.issuer.as_str(), oidc.claim.as_str()), ("https://id.example/", "sub"));
    assert_eq!(
        ["ada@x", "ada@y", " ada@x", "@x"].map(|it| oidc.derive_user(it).is_some()),
        [true, false, false, false]
    );
    for issuer in
        ["http://id.example", "http://127.0.0.1.example", "http://localhost@id.example", "id.example"]
    {
        assert!(
            with(issuer, "suffix = ''").unwrap_err().to_string().contains("is not an issuer"),
            "{issuer}"
        );
    }
    assert!(with("http://[::1]:8080", "").unwrap_err().to_string().contains("no token would name a user"));
}

#[test]
fn the_settings_for_reaching_others_are_read() {
    let lines =
        "proxy = 'HTTP://Proxy:3128/'\nprivate_networks = ['10.1.2.3/16', '::1']\nrelay_rate = '2MB/s'";
    let read = site(format!("{HEAD}{lines}")).unwrap();
    assert_eq!(read.proxy.unwrap().to_string(), "http://proxy:3128");
    assert_eq!(
        Vec::from_iter(read.private_networks.iter().map(ToString::to_string)),
        ["10.1.0.0/16", "::1/128"]
    );
    assert_eq!(read.relay_rate, 2 << 20);
    assert_refused(site(format!("{HEAD}private_networks = '10.0.0.0/33'")), 3, "not a network");
    assert_refused(site(format!("{HEAD}relay_rate = '100K'")), 3, "from 1M up");
}

#[test]
fn a_password_in_the_proxy_s_address_is_refused_and_not_repeated() {
    for (url, cause) in
        [("http://ada:secret@proxy:3128", "proxy-login"), ("socks5://ada:secret@proxy:1", "http://")]
    {
        let error = site(format!("{HEAD}proxy = '{url}'")).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}
