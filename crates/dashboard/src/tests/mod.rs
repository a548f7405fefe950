//! Pages rendered from values. With `CONFED_WRITE_PAGES=FOLDER`, each is also written there to look at.

mod backend;
mod explanations;
mod fixtures;
mod large_fleets;
mod pages;

use std::{env, fs, path::Path};

use futures::FutureExt;

use self::backend::Commands;
use crate::{
    route::Route,
    site::{self, Reply},
    snapshot::Snapshot,
};

fn render_with(snapshot: &Snapshot, link: &str, text: &str) -> String {
    let (path, query) = link.split_once('?').unwrap_or((link, ""));
    let commands = Commands { text: text.into(), ..Commands::default() };
    match site::show(Route::parse(path, query), snapshot, &commands).now_or_never() {
        Some(Reply::Page(_, page)) => page.into_string(),
        _ => panic!("{link} is no page"),
    }
}

fn render(snapshot: &Snapshot, link: &str) -> String {
    render_with(snapshot, link, "us")
}

/// Renders `link`, and keeps the page as `name` if that is asked for.
fn sample(name: &str, snapshot: &Snapshot, link: &str) -> String {
    let page = render(snapshot, link);
    if let Some(folder) = env::var_os("CONFED_WRITE_PAGES") {
        let (folder, assets) = (Path::new(&folder), concat!(env!("CARGO_MANIFEST_DIR"), "/assets"));
        fs::create_dir_all(folder).unwrap();
        for asset in fs::read_dir(assets).unwrap().map(Result::unwrap) {
            fs::copy(asset.path(), folder.join(asset.file_name())).unwrap();
        }
        fs::write(folder.join(format!("{name}.html")), &page).unwrap();
    }
    page
}

#[track_caller]
fn assert_in_order(page: &str, parts: &[&str]) {
    parts.iter().fold(page, |rest, part| match rest.split_once(part) {
        Some((_, rest)) => rest,
        None => panic!("no {part:?} in its place in {page}"),
    });
}
