//! A site that accepts the tokens of an OpenID Connect issuer on loopback.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Json, Router, routing::get};
use gridmoot_testbed::{Bed, await_that, fresh_address};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use reqwest::Method;
use serde_json::{Value, json};

use crate::any_site::Open;

struct Issuer {
    url: String,
    published: Arc<Mutex<Vec<Value>>>,
    fetches: Arc<AtomicUsize>,
    _server: tokio::runtime::Runtime,
}

struct Key(&'static str, EncodingKey);

impl Key {
    fn new(id: &'static str) -> Self {
        Self(id, EncodingKey::from_ec_der(&rcgen::KeyPair::generate().unwrap().serialize_der()))
    }
}

impl Issuer {
    fn start() -> Self {
        let (address, server) = (fresh_address(), tokio::runtime::Runtime::new().unwrap());
        let (url, fetches) = (format!("http://{address}/realm"), Arc::new(AtomicUsize::new(0)));
        let published = Arc::new(Mutex::new(vec![json!({ "kty": "of the future" })]));
        let discovery = Json(json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }));
        let (keys, count) = (published.clone(), fetches.clone());
        let list = async move || {
            count.fetch_add(1, Ordering::Relaxed);
            Json(json!({ "keys": *keys.lock().unwrap() }))
        };
        let routes = Router::new()
            .route("/realm/.well-known/openid-configuration", get(discovery))
            .route("/realm/keys", get(list));
        let listener = server.block_on(tokio::net::TcpListener::bind(address)).unwrap();
        server.spawn(axum::serve(listener, routes).into_future());
        Self { url, published, fetches, _server: server }
    }

    fn publish(&self, Key(id, key): &Key) {
        let mut public = json!(Jwk::from_encoding_key(key, Algorithm::ES256).unwrap());
        public["kid"] = json!(id);
        self.published.lock().unwrap().push(public);
    }

    fn claims(&self, changes: Value) -> Value {
        let now = get_current_timestamp();
        let mut claims = json!({
            "iss": self.url, "aud": ["moot", "more"], "azp": "moot", "iat": now, "exp": now + 600,
            "email": "ada@north.example", "email_verified": true,
        });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims
    }

    fn token(&self, Key(id, key): &Key, changes: Value) -> String {
        let header = Header { kid: Some(id.to_string()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &self.claims(changes), key).unwrap()
    }
}

#[test]
fn an_institutions_token_is_good_at_its_site_and_buys_a_login() {
    let (bed, issuer, key) = (Bed::default(), Issuer::start(), Key::new("first"));
    issuer.publish(&key);
    let oidc = format!(
        "oidc = {{ issuer = '{}', audience = 'moot', claim = 'email', suffix = '@north.example', \
         max_login = '1h', users = {{ 'b@elsewhere.example' = 'bob' }} }}",
        issuer.url
    );
    let north = Open::start(bed.site("north").slots(0).setting(&oidc));
    let south = Open::start(bed.site("south").slots(1));
    bed.await_mesh(&[&north.site, &south.site]);

    let (now, began) = (get_current_timestamp(), std::time::Instant::now());
    for (changes, answer) in [
        (json!({}), "ada@north"),
        (json!({ "email": "b@elsewhere.example" }), "bob@north"),
        (json!({ "email": "ada@elsewhere.example" }), "names no user"),
        (json!({ "email": "ada @north.example" }), "names no user"),
        (json!({ "email": "root@north.example" }), "names no user"),
        (json!({ "email_verified": false }), "has not verified"),
        (json!({ "aud": "another" }), "its audience is not moot"),
        (json!({ "azp": "more" }), "its `azp` is not moot"),
        (json!({ "azp": null }), "its `azp` is not moot"),
        (json!({ "aud": "moot", "azp": null }), "ada@north"),
        (json!({ "iat": now + 600 }), "not valid yet"),
        (json!({ "aud": null }), "no usable `aud`"),
        (json!({ "iss": "https://other.example" }), "its issuer is not"),
        (json!({ "exp": now - 60 }), "it has expired"),
        (json!({ "nbf": now + 600 }), "not valid yet"),
    ] {
        let said = north.whose(&issuer.token(&key, changes));
        assert!(said.contains(answer), "{answer:?} is not in: {said}");
    }
    let secret = EncodingKey::from_secret(&[7; 64]).unwrap();
    let shared = jsonwebtoken::encode(&Header::default(), &issuer.claims(json!({})), &secret).unwrap();
    assert!(north.whose(&shared).contains("not signed with"));
    assert!(north.whose(&issuer.token(&Key::new("first"), json!({}))).contains("no key of"));

    // Tokens that name an unknown key do not each cost a fetch, and a new key is found all the same.
    let next = Key::new("next");
    (0..10).for_each(|_| assert!(north.whose(&issuer.token(&next, json!({}))).contains("no key of")));
    assert!(issuer.fetches.load(Ordering::Relaxed) as u64 <= 1 + began.elapsed().as_secs() / 5);
    issuer.publish(&next);
    let token = issuer.token(&next, json!({}));
    await_that("the new key to be fetched", || north.whose(&token) == "ada@north");
    let ahead =
        issuer.token(&next, json!({ "iat": get_current_timestamp() + 9, "email": "b@elsewhere.example" }));
    assert_eq!(north.whose(&ahead), "bob@north");
    north.site.cli("revoke bob@north").ok();
    assert!(north.whose(&ahead).contains("have been revoked"));
    drop(issuer);
    assert!(south.whose(&token).contains("not a token of this site"));

    let (_, login) = north.ask(Method::POST, "tokens", &token, json!({ "login": true }));
    let expires: jiff::Timestamp = login["expires"].as_str().unwrap().parse().unwrap();
    assert!(expires.as_second() as u64 <= get_current_timestamp() + 3600);
    let laptop = bed.laptop("laptop");
    laptop.cli(&format!("login {}", login["token"].as_str().unwrap())).ok();
    assert_eq!(laptop.run("--at south", "echo $GRIDMOOT_SITE").ok(), "south");

    north.site.cli("ban ada@north").ok();
    assert!(north.whose(&token).contains("have been revoked"));
    await_that("south to refuse her", || laptop.cli("--at south sites").stderr.contains("have been revoked"));
    north.site.cli("token --login --user ada").complains(&["has banned ada@north"]);
}
