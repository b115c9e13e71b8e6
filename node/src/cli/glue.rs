//! `glue`: a site in GLUE 2.0.

use super::{client::Client, terminal};
use crate::api::glue::{Format, GlueQuery};

pub async fn run(client: &Client, site: Option<String>, json: bool) -> anyhow::Result<()> {
    let query = GlueQuery { site, format: if json { Format::Json } else { Format::Xml } };
    terminal::write_out(&client.body(client.request(reqwest::Method::GET, "glue").query(&query)).await?)
}
