//! Cleans up after this process however it ends, even by SIGKILL.
//!
//! A small shell holds the read end of a pipe. When the pipe closes, it kills the children that
//! are still registered and removes the scratch folder.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

const SCRIPT: &str = r#"
trap '' HUP INT TERM
live=' '
while read -r action pid; do
  case $action in
    watch) live="$live$pid " ;;
    forget) live="${live%% $pid *} ${live#* $pid }" ;;
  esac
done
for pid in $live; do kill -s KILL -- "-$pid"; done
rm -rf "$0" || { sleep 1; rm -rf "$0"; }
"#;

struct Janitor {
    shell: Mutex<Child>,
    folder: PathBuf,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let folder = tempfile::Builder::new().prefix("confed-testbed-").tempdir();
    let folder = folder.expect("create a scratch folder").keep();
    Janitor { shell: Mutex::new(start_shell(&folder)), folder }
});

/// In a process group of its own, so that it survives a signal to ours.
fn start_shell(folder: &Path) -> Child {
    Command::new("/bin/sh")
        .args(["-c", SCRIPT])
        .arg(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("start /bin/sh")
}

/// Has the process group led by `pid` killed when this process ends.
pub(crate) fn watch(pid: u32) {
    tell(&format!("watch {pid}\n"));
}

/// Undoes [`watch`], exactly once.
pub(crate) fn forget(pid: u32) {
    tell(&format!("forget {pid}\n"));
}

fn tell(line: &str) {
    let mut shell = JANITOR.shell.lock();
    let pipe = shell.stdin.as_mut().expect("stdin is piped");
    pipe.write_all(line.as_bytes()).expect("the janitor is running");
}

/// `prefix-N`, different on every call in this process.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new, empty folder that is removed when this process ends.
pub fn scratch_folder(prefix: &str) -> PathBuf {
    let path = JANITOR.folder.join(unique(prefix));
    std::fs::create_dir(&path).expect("create a scratch folder");
    path
}

/// A new file called `name` that is removed when this process ends.
pub fn scratch_file(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch_folder("file").join(name);
    std::fs::write(&path, content).expect("write a scratch file");
    path
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn when_the_pipe_closes_watched_children_die_and_forgotten_ones_live() {
        let sleeper = || Command::new("sleep").arg("60").process_group(0).spawn().unwrap();
        let mut children = [sleeper(), sleeper(), sleeper()];
        let [a, b, c] = children.each_ref().map(Child::id);
        let folder = scratch_folder("janitor");
        let mut shell = start_shell(&folder);
        let lines = format!("watch {a}\nwatch {b}\nwatch {c}\nforget {b}\n");
        shell.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
        shell.wait().unwrap();

        let forgotten = rustix::process::Pid::from_child(&children[1]);
        rustix::process::kill_process(forgotten, rustix::process::Signal::TERM).unwrap();
        let signals = children.each_mut().map(|child| child.wait().unwrap().signal());
        assert_eq!(signals, [Some(9), Some(15), Some(9)]);
        assert!(!folder.exists());
    }
}
