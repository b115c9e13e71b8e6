//! Sites described in GLUE 2.0. `tests/validate-glue` checks the XML against OGF's schema.

use std::collections::{BTreeMap, BTreeSet};

use gridmoot_testbed::{Bed, Ran, Site, await_some, fresh_address};
use serde_json::{Value, json};

const SHARES: &str = r#"memory = "2G"
resources = { licence = 3, os = "Rocky9", app-gromacs = "2024.1" }
[[manager.share]]
queue = "open"
max_time = "1h"
max_cpus = 2
[[manager.share]]
queue = "own"
lend = 0
[[manager.share]]
queue = "friends"
users = ["ann@home", "away"]
[[manager.share]]
queue = "unlent"
lend = 0
users = ["ann@home"]
[[manager.share]]
queue = "bare"
isolation = "trusted"
trusted_users = ["ann@home", "bob@far"]
users = ["home"]"#;

fn glue(asked: &Site, site: &str) -> Value {
    asked.cli(&format!("glue --json {site}")).json()
}

fn all<'a>(document: &'a Value, class: &str) -> &'a [Value] {
    document[class].as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn named<'a>(document: &'a Value, class: &str, name: &str) -> &'a Value {
    all(document, class).iter().find(|entity| entity["Name"] == name).expect(name)
}

/// The scalars in a JSON value, as XML writes them.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(values) => values.iter().flat_map(texts).collect(),
        Value::Object(values) => values.values().flat_map(texts).collect(),
        Value::String(text) => vec![text.clone()],
        Value::Null => vec!["undefined".to_owned()],
        other => vec![other.to_string()],
    }
}

fn text_of<'a>(parent: roxmltree::Node<'a, '_>, name: &str) -> &'a str {
    parent.children().find(|child| child.has_tag_name(name)).and_then(|child| child.text()).expect(name)
}

/// Checks that ids are unique, that every association leads somewhere, and that XML and JSON agree.
#[track_caller]
fn assert_one_whole_model(asked: &Site, site: &str) {
    let (json, xml) = (glue(asked, site), asked.cli(&format!("glue {site}")).ok());
    let xml = roxmltree::Document::parse(&xml).unwrap();
    assert!(xml.root_element().has_tag_name(("http://schemas.ogf.org/glue/2009/03/spec_2.0_r1", "GLUE2")));
    let mut from_xml = BTreeMap::new();
    for entity in xml.root_element().children().filter(roxmltree::Node::is_element) {
        let leaves = entity.descendants().filter(|node| {
            let is_structure = ["LocalID", "Key", "Associations"].iter().any(|name| node.has_tag_name(*name));
            node.is_element() && node.first_element_child().is_none() && !is_structure
        });
        let values: BTreeSet<String> = leaves.map(|leaf| leaf.text().unwrap().to_owned()).collect();
        let repeated = from_xml.insert(text_of(entity, "ID").to_owned(), (entity.tag_name().name(), values));
        assert_eq!(repeated, None);
    }
    let mut from_json = BTreeMap::new();
    for class in json.as_object().unwrap().keys() {
        for entity in all(&json, class) {
            for id in texts(&entity["Associations"]) {
                assert!(from_xml.contains_key(&id), "{id} is not in the document");
            }
            let mut lasting = entity.as_object().unwrap().clone();
            lasting.retain(|name, _| !["CreationTime", "Validity"].contains(&name.as_str()));
            let values = texts(&lasting.into()).into_iter().collect();
            from_json.insert(entity["ID"].as_str().unwrap().to_owned(), (class.as_str(), values));
        }
    }
    assert_eq!(from_xml, from_json);
}

#[test]
fn a_member_is_described_from_its_advert() {
    let bed = Bed::default();
    let home = bed.site("home").slots(0).start();
    let away = bed.site("away").slots(4).lend(50).manager_setting(SHARES).start();
    bed.await_mesh(&[&home, &away]);
    let document = glue(&home, "away");

    let (share, manager) =
        (named(&document, "ComputingShare", "open@local"), named(&document, "ComputingManager", "local"));
    assert_eq!(share["Associations"]["ManagerID"], manager["ID"]);
    assert_eq!((&share["MaxWallTime"], &share["MaxSlotsPerJob"]), (&json!(3600), &json!(2)));
    assert_eq!(
        (&share["ServingState"], &share["Extension"]["LentSlots"]),
        (&json!("production"), &json!("2"))
    );
    assert_eq!(manager["ProductName"], "fork");
    assert_eq!(document["ComputingEndpoint"][0]["URL"], format!("gridmoot://{}", away.address));

    let [machine] = all(&document, "ExecutionEnvironment") else { panic!("{document:#}") };
    assert_eq!((&machine["LogicalCPUs"], &machine["MainMemorySize"]), (&json!(4), &json!(2147)));
    assert_eq!(
        (&machine["OSName"], &machine["Extension"]["Quantity.licence"]),
        (&json!("rocky9"), &json!("3"))
    );
    assert_eq!(machine["TotalInstances"], Value::Null, "five shares of one machine are not five machines");
    let [software] = all(&document, "ApplicationEnvironment") else { panic!("{document:#}") };
    assert_eq!((&software["AppName"], &software["AppVersion"]), (&json!("gromacs"), &json!("2024.1")));
    assert_eq!(software["Associations"]["ExecutionEnvironmentID"], json!([machine["ID"]]));

    for (queue, rules) in [
        ("open", json!(["ALL"])),
        ("own", json!(["*@away"])),
        ("friends", json!(["*@away", "ann@home"])),
        ("unlent", json!(["NONE"])),
        ("bare", json!(["ann@home"])),
    ] {
        let share = &named(&document, "ComputingShare", &format!("{queue}@local"))["ID"];
        let policies = all(&document, "MappingPolicy");
        let policy = policies.iter().find(|policy| policy["Associations"]["ShareID"] == *share).unwrap();
        assert_eq!(policy["Rule"], rules, "{queue}");
    }
    assert_eq!(document["AccessPolicy"][0]["Rule"], json!(["ALL"]));
    assert_eq!(glue(&home, "")["AccessPolicy"][0]["Rule"], json!(["*@home"]));
    assert_eq!(named(&glue(&away, ""), "ComputingShare", "open@local")["ID"], share["ID"]);
    assert_one_whole_model(&home, "away");
    assert_one_whole_model(&home, "");
}

#[test]
fn a_site_that_is_down_or_unknown_is_not_called_healthy() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    assert_eq!(glue(&home, "away")["ComputingEndpoint"][0]["HealthState"], "ok");
    away.kill();
    home.await_peer("away", "unreachable");
    let document = glue(&home, "away");
    assert_eq!(document["ComputingEndpoint"][0]["HealthState"], "unknown");
    assert_eq!(document["ComputingManager"][0]["TotalSlots"], 1);
    home.cli("glue nowhere").complains(&["no site named nowhere", "gridmoot sites"]);
}

#[test]
fn a_job_is_an_activity_of_its_origin_and_its_host_until_it_ends() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    let running = home.submit("--name first --cpus 2 --time 10m", &bed.hold_at("go"));
    home.await_state(&running, "running");
    let waiting = home.submit("--name second --array 1-3", "true");

    let at_host = await_some("the host to be full", || {
        Some(glue(&home, "away")).filter(|document| document["ComputingShare"][0]["FreeSlots"] == 0)
    });
    let [activity] = all(&at_host, "ComputingActivity") else { panic!("{at_host:#}") };
    assert_eq!(activity["IDFromEndpoint"], format!("gridmoot:{running}"));
    assert_eq!(activity["State"], json!(["bes:running", "gridmoot:running"]));
    assert_eq!(activity["RequestedTotalWallTime"], 1200);
    assert_eq!(activity["Associations"]["ShareID"], at_host["ComputingShare"][0]["ID"]);
    let at_home = glue(&home, "");
    assert_eq!(all(&at_home, "ComputingActivity").len(), 2);
    assert_eq!(named(&at_home, "ComputingActivity", "second")["State"][0], "bes:pending");
    assert_one_whole_model(&home, "away");
    assert_one_whole_model(&home, "");

    bed.open("go");
    home.wait(&format!("{running} {waiting}")).ok();
    assert_eq!(glue(&home, "")["ComputingActivity"], Value::Null);
}

#[test]
fn markup_and_control_characters_stay_text() {
    let bed = Bed::default();
    let home = bed.site("home").slots(0).start();
    let version = r#"resources = { app-odd = "<a>&\u001b[2J\u0000\u009b\uffff\r\n]]>" }"#;
    let away = bed.site("away").slots(1).manager_setting(version).start();
    bed.await_mesh(&[&home, &away]);
    let name = "</Name><ID>x</ID>&amp;";
    let job = Ran::of(&mut home.job_command(&format!("submit --name {name}"), &bed.hold_at("go"))).ok();
    home.await_state(&job, "running");

    let (xml, json) = (home.cli("glue away").ok(), home.cli("glue --json away").ok());
    for printed in [&xml, &json] {
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
    }
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let element = |class: &str| xml.descendants().find(|node| node.has_tag_name(class)).unwrap();
    assert_eq!(text_of(element("ComputingActivity"), "Name"), name);
    assert_eq!(
        text_of(element("ApplicationEnvironment"), "AppVersion"),
        "<a>&\\u{1b}[2J\\u{0}\u{9b}\\u{ffff}\r\n]]>"
    );
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["ApplicationEnvironment"][0]["AppVersion"], "<a>&\u{1b}[2J\0\u{9b}\u{ffff}\r\n]]>");
}

#[tokio::test]
async fn the_api_lists_the_newest_thousand_activities() {
    let (bed, api) = (Bed::default(), fresh_address());
    let home = bed.site("home").slots(1).options(&format!("--api {api}")).start();
    home.await_state(&home.submit("--name oldest", &bed.hold_at("go")), "running");
    let (client, token) = (reqwest::Client::builder().no_proxy().build().unwrap(), home.cli("token").ok());
    let job = json!({ "command": ["true"] });
    for _ in 0..20 {
        let submit = |_| client.post(format!("http://{api}/v1/jobs")).bearer_auth(&token).json(&job).send();
        for answer in futures::future::join_all((0..50).map(submit)).await {
            answer.unwrap().error_for_status().unwrap();
        }
    }
    let get = |query: &str| client.get(format!("http://{api}/v1/glue{query}")).bearer_auth(&token).send();
    let document: Value = get("?format=json").await.unwrap().json().await.unwrap();
    let activities = all(&document, "ComputingActivity");
    assert_eq!(activities.len(), 1000);
    assert!(activities.iter().all(|activity| activity["Name"] != "oldest"));
    assert_eq!(document["ComputingService"][0]["Extension"]["ActivitiesOmitted"], "true");
    assert_eq!(get("").await.unwrap().headers()["content-type"], "application/xml");
}
