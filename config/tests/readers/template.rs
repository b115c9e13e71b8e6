use gridmoot_config::site::{Driver, Locator, ManagerKind, Template};
use gridmoot_protocol::share::Isolation;

use crate::site;

fn template(manager: ManagerKind) -> Template {
    Template {
        site: "north".parse().unwrap(),
        listen: "[::1]:7410".parse().unwrap(),
        inbound: None,
        proxy: None,
        private_networks: Vec::new(),
        api: None,
        manager,
        slots: 6,
        lend_percent: 40,
        locators: Default::default(),
        script: "/opt/drive".into(),
        trusted: None,
    }
}

#[test]
fn it_reads_back_with_the_values_given() {
    let given = Template { api: "https://127.0.0.1:9".parse().ok(), ..template(ManagerKind::Local) };
    let read = site(given.to_string()).unwrap();
    assert_eq!((read.site, read.listen, read.api), (given.site, given.listen, given.api));
    let [manager] = read.managers.as_slice() else { panic!("{:?}", read.managers) };
    assert_eq!(
        (manager.defaults.policy.lend_percent, &manager.defaults.policy.isolation),
        (40, &Isolation::Sandbox)
    );
    assert!(matches!(&manager.driver, Driver::Local(local) if local.slots == Some(6)));
}

#[test]
fn values_that_need_escaping_read_back() {
    let given = Template {
        locators: [(Locator::SLURM_CONF, r#"/opt/it's "new"\slurm.conf"#.into())].into(),
        trusted: Some(r"CAMPUS\ada@north".parse().unwrap()),
        ..template(ManagerKind::Slurm)
    };
    let manager = site(given.to_string()).unwrap().managers.remove(0);
    assert_eq!(manager.defaults.policy.isolation, Isolation::Trusted(given.trusted.into_iter().collect()));
    assert!(matches!(manager.driver, Driver::Batch(batch) if batch.locators == given.locators));
}

#[test]
fn every_commented_example_works_once_uncommented() {
    for &kind in ManagerKind::ALL {
        let trusted = Some("ada@north".parse().unwrap());
        let text = Template { trusted, ..template(kind) }.to_string();
        let is_setting = |line: &&str| line.split(' ').nth(1) == Some("=");
        let examples: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("# ")).filter(is_setting).collect();
        assert!(examples.len() > 3, "{text}");
        for example in examples {
            let edited = site(text.replace(&format!("# {example}"), example)).unwrap();
            assert_ne!(edited, site(&text).unwrap(), "{example} changes nothing");
        }
    }
}
