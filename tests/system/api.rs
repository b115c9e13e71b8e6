//! The HTTP API on loopback.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use gridmoot_testbed::{Bed, fresh_address};
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};

#[tokio::test]
async fn loopback_serves_only_the_holder_of_this_sites_token() {
    let (bed, api) = (Bed::default(), fresh_address());
    let home = bed.site("home").slots(1).options(&format!("--api {api}")).start();
    let other = bed.site("other").slots(0).start();
    let (client, jobs) = (Client::builder().no_proxy().build().unwrap(), format!("http://{api}/v1/jobs"));
    let submit = |token: &str, job: Value| client.post(&jobs).bearer_auth(token).json(&job).send();

    assert_eq!(client.get(&jobs).send().await.unwrap().status(), StatusCode::UNAUTHORIZED);
    let refused = submit(&other.cli("token").ok(), json!({ "command": ["true"] })).await.unwrap();
    assert_eq!(refused.status(), StatusCode::UNAUTHORIZED);

    let token = home.cli("token").ok();
    let mistyped = submit(&token, json!({ "comand": ["true"] })).await.unwrap();
    assert_eq!(mistyped.status(), StatusCode::BAD_REQUEST);
    assert!(mistyped.text().await.unwrap().contains("comand"));

    let job: Value =
        submit(&token, json!({ "command": ["sh", "-c", "echo 7 >x"] })).await.unwrap().json().await.unwrap();
    let id = job["id"].as_str().unwrap();
    let watched = client.get(format!("{jobs}/{id}/watch")).bearer_auth(&token).send().await.unwrap();
    let last: Value = serde_json::from_str(watched.text().await.unwrap().lines().last().unwrap()).unwrap();
    assert_eq!(last["state"], "succeeded");
    home.cli(&format!("fetch {id}")).ok();
    assert_eq!(home.read("x"), "7\n");
}

#[test]
fn a_request_that_is_held_open_does_not_outlast_its_token() {
    let (bed, api) = (Bed::default(), fresh_address());
    let home = bed.site("home").slots(1).options(&format!("--api {api}")).start();
    let (token, body) = (home.cli("token --user ada").ok(), r#"{"command": ["true"]}"#);
    let [mut finished, silent] = [(); 2].map(|()| {
        let (mut stream, mut go_on) = (TcpStream::connect(api).unwrap(), [0; 25]);
        let head = format!(
            "POST /v1/jobs HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\
             Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream.read_exact(&mut go_on).unwrap();
        assert!(go_on.starts_with(b"HTTP/1.1 100"));
        stream
    });
    home.cli("revoke ada@home").ok();
    finished.write_all(body.as_bytes()).unwrap();
    for mut stream in [finished, silent] {
        let mut answer = [0; 12];
        stream.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 401");
    }
    assert_eq!(home.cli("jobs --all-users --json").json(), json!([]));
}
