//! One etcd, driven through its JSON gateway.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::janitor::scratch_folder;
use crate::port::Port;
use crate::process::{Process, command};
use crate::tools::{location, tool};
use crate::transport::Transport;
use crate::wait::eventually;

pub(crate) struct Etcd {
    process: Mutex<Option<Process>>,
    data: PathBuf,
    client: Port,
    peer: Port,
    transport: Transport,
}

/// A backup of a server's etcd.
pub struct Snapshot(PathBuf);

/// A key, and the revision at which it last changed.
pub(crate) type Entry = (String, u64);

impl Etcd {
    pub(super) async fn start(data: PathBuf) -> Self {
        let (client, peer) = (Port::reserve(), Port::reserve());
        let etcd =
            Self { process: Mutex::default(), data, client, peer, transport: Transport::plain() };
        etcd.launch().await;
        etcd
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}", self.client.address())
    }

    pub(super) fn id(&self) -> Option<u32> {
        self.process.lock().as_ref().map(Process::id)
    }

    fn identity(&self) -> [String; 3] {
        let peer = format!("http://{}", self.peer.address());
        [
            format!("--data-dir={}", self.data.display()),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]
    }

    async fn launch(&self) {
        let process = Process::spawn(command(tool("etcd")).args(self.identity()).args([
            format!("--listen-client-urls={}", self.url()),
            format!("--advertise-client-urls={}", self.url()),
            format!("--listen-peer-urls=http://{}", self.peer.address()),
            "--unsafe-no-fsync".into(),
        ]));
        eventually("etcd to start", || async {
            assert!(process.status().is_none(), "etcd ended: {}", process.tail());
            self.call("kv/range", json!({"key": encode("ready")})).await
        })
        .await;
        *self.process.lock() = Some(process);
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let request =
            Request::post(format!("{}/v3/{path}", self.url())).body(body.to_string().into());
        let reply = self.transport.fetch(request.expect("a valid request")).await?;
        let text = String::from_utf8_lossy(reply.body()).into_owned();
        serde_json::from_str(&text).ok().filter(|_| reply.status().is_success()).ok_or(text)
    }

    async fn must(&self, path: &str, body: Value) -> Value {
        self.call(path, body).await.unwrap_or_else(|error| panic!("etcd {path}: {error}"))
    }

    /// Moves the revision on, then drops all history, so that every version seen so far is gone.
    pub(super) async fn compact(&self) {
        let put = json!({"key": encode("testbed"), "value": encode("compact")});
        self.must("kv/put", put.clone()).await;
        let revision = self.must("kv/put", put).await["header"]["revision"].take();
        self.must("kv/compaction", json!({"revision": revision, "physical": true})).await;
    }

    /// Every key of the API server.
    pub(crate) async fn entries(&self) -> Vec<Entry> {
        let range = json!({"key": encode("/registry/"), "range_end": encode("/registry0"), "keys_only": true});
        let reply = self.must("kv/range", range).await;
        let entry = |item: &Value| {
            let key =
                String::from_utf8(BASE64_STANDARD.decode(item["key"].as_str()?).ok()?).ok()?;
            Some((key, item["mod_revision"].as_str()?.parse().ok()?))
        };
        let items = reply["kvs"].as_array().into_iter().flatten();
        items.map(|item| entry(item).expect("a key and a revision")).collect()
    }

    pub(crate) async fn delete(&self, keys: &[String]) {
        // etcd allows 128 operations in a transaction.
        for batch in keys.chunks(128) {
            let deletes =
                batch.iter().map(|key| json!({"request_delete_range": {"key": encode(key)}}));
            self.must("kv/txn", json!({"success": deletes.collect::<Value>()})).await;
        }
    }

    /// With etcdctl where there is one. The envtest release has none, so there the backup is a
    /// copy of the data folder, taken while etcd is frozen.
    pub(super) async fn snapshot(&self) -> Snapshot {
        let path = scratch_folder("snapshot").join("etcd");
        if location("etcdctl").is_file() {
            let mut save = command(tool("etcdctl"));
            save.args(["--endpoints", &self.url(), "--command-timeout=60s", "snapshot", "save"]);
            Process::spawn(save.arg(&path)).wait().await.success();
        } else {
            let signal = |signal| self.process.lock().iter().for_each(|etcd| etcd.signal(signal));
            signal(Signal::STOP);
            copy(&self.data, &path).await;
            signal(Signal::CONT);
        }
        Snapshot(path)
    }

    pub(super) async fn restore(&self, Snapshot(path): &Snapshot) {
        self.process.lock().take();
        std::fs::remove_dir_all(&self.data).expect("remove etcd's data");
        if path.is_dir() {
            copy(path, &self.data).await;
        } else {
            // etcd 3.6 moved restoring from etcdctl to etcdutl.
            let program = if location("etcdutl").is_file() { "etcdutl" } else { "etcdctl" };
            let mut restore = command(tool(program));
            restore.args(["snapshot", "restore"]).arg(path).args(self.identity());
            Process::spawn(&mut restore).wait().await.success();
        }
        self.launch().await;
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.process.get_mut().take();
        std::fs::remove_dir_all(&self.data).ok();
    }
}

async fn copy(from: &Path, to: &Path) {
    Process::spawn(command("cp").arg("-Rp").arg(from).arg(to)).wait().await.success();
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
