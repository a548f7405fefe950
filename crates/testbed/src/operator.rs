//! Running `confed operator`.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::kubeconfig::Kubeconfig;
use crate::metrics::Metrics;
use crate::port::Port;
use crate::process::{Output, Process, command, tail};
use crate::transport::Transport;
use crate::wait::eventually;

/// How to run an [`Operator`].
#[derive(Clone, Debug)]
pub struct OperatorOptions {
    binary: PathBuf,
    kubeconfig: PathBuf,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

impl OperatorOptions {
    /// Adds `--allow-kind`.
    pub fn allow_kind(self, kind: &str) -> Self {
        self.argument("--allow-kind").argument(kind)
    }

    /// Adds an argument.
    pub fn argument(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// With other credentials for the host, or another way to it.
    pub fn kubeconfig(self, host: &Kubeconfig) -> Self {
        Self { kubeconfig: host.file(), ..self }
    }

    /// An operator that is not running yet.
    pub fn build(self) -> Operator {
        Operator(Arc::new(Inner { options: self, port: Port::reserve(), runs: Mutex::default() }))
    }

    /// A running operator that answers `/healthz`.
    pub async fn start(self) -> Operator {
        let operator = self.build();
        operator.start().await;
        operator
    }
}

/// One replica of the operator, which may be stopped and started again on the same port. A handle
/// that is dropped in a panic prints the end of the log. The last handle kills the process.
#[derive(Clone)]
pub struct Operator(Arc<Inner>);

struct Inner {
    options: OperatorOptions,
    port: Port,
    runs: Mutex<Vec<Arc<Process>>>,
}

impl Operator {
    /// Tests pass `env!("CARGO_BIN_EXE_confed")`. Operators that share a member need different
    /// federations: see [`unique`](crate::unique).
    pub fn options(
        binary: impl Into<PathBuf>,
        host: &Kubeconfig,
        federation: &str,
    ) -> OperatorOptions {
        OperatorOptions {
            binary: binary.into(),
            kubeconfig: host.file(),
            arguments: vec!["--federation".into(), federation.into()],
            environment: Vec::new(),
        }
    }

    /// The options of this one, for starting another replica.
    pub fn replica(&self) -> OperatorOptions {
        self.0.options.clone()
    }

    /// Starts the process and returns at once.
    pub fn spawn(&self) {
        assert!(!self.is_running(), "the operator is already running");
        let options = &self.0.options;
        let mut confed = command(&options.binary);
        confed.args(["operator", "--kubeconfig"]).arg(&options.kubeconfig);
        confed.arg("--listen").arg(self.0.port.address().to_string());
        confed.args(&options.arguments).envs(options.environment.iter().cloned());
        self.0.runs.lock().push(Arc::new(Process::spawn(&mut confed)));
    }

    /// Starts the process and waits until it answers `/healthz`.
    pub async fn start(&self) {
        self.spawn();
        self.wait_ok("/healthz").await;
    }

    /// Waits until `/readyz` says yes.
    pub async fn wait_ready(&self) {
        self.wait_ok("/readyz").await;
    }

    /// Waits until it holds the Lease and is ready.
    pub async fn wait_leading(&self) {
        eventually("the operator to lead", || async {
            self.metric("confed_leader", &[]).await == 1.0
        })
        .await;
        self.wait_ready().await;
    }

    async fn wait_ok(&self, path: &str) {
        eventually(&format!("the operator's {path}"), || async {
            assert!(self.is_running(), "the operator ended: {:?}", self.process().status());
            match self.http(path).await? {
                (200, _) => Ok(()),
                (code, body) => Err(format!("{code} {body}")),
            }
        })
        .await;
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> Output {
        let process = self.process();
        process.signal(Signal::TERM);
        process.wait().await
    }

    /// Sends SIGKILL. The Lease stays held until it runs out.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.process().signal(Signal::STOP);
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.process().signal(Signal::CONT);
    }

    /// Terminates it if it runs, starts it, and waits until it leads.
    pub async fn restart(&self) {
        if self.is_running() {
            self.terminate().await;
        }
        self.start().await;
        self.wait_leading().await;
    }

    /// Whether the process is alive.
    pub fn is_running(&self) -> bool {
        self.0.runs.lock().last().is_some_and(|process| process.status().is_none())
    }

    /// The latest process.
    pub fn process(&self) -> Arc<Process> {
        self.0.runs.lock().last().expect("the operator was started").clone()
    }

    /// All that it printed, over all its runs.
    pub fn logs(&self) -> String {
        self.0.runs.lock().iter().map(|process| process.stdout() + &process.stderr()).collect()
    }

    /// The address of its HTTP endpoints.
    pub fn url(&self) -> String {
        format!("http://{}", self.0.port.address())
    }

    /// The status and body of one of its endpoints, or why there was no reply.
    pub async fn http(&self, path: &str) -> Result<(u16, String), String> {
        let request = Request::get(self.url() + path).body(Bytes::new()).expect("a valid path");
        let reply = Transport::plain().fetch(request).await?;
        Ok((reply.status().as_u16(), String::from_utf8_lossy(reply.body()).into_owned()))
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Metrics {
        match self.http("/metrics").await {
            Ok((200, text)) => Metrics::parse(text),
            other => panic!("cannot scrape the operator: {other:?}"),
        }
    }

    /// Scrapes, then [`Metrics::sum`].
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.metrics().await.sum(name, labels)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the end of the log of the operator at {}", self.url());
            eprintln!("{}", tail(&self.logs()));
        }
    }
}
