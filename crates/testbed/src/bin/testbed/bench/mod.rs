//! The benchmark. docs/performance.md describes its method.

mod arrivals;
mod cases;
mod floor;
mod lab;
mod relay;
mod report;
mod simulated;
mod sources;
mod stage;
mod trial;
mod usage;
mod watch;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cases::Case;
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use lab::Lab;
use report::Report;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The cases to run (default: all).
    cases: Vec<Case>,
    /// The confed binary.
    #[arg(long)]
    confed: PathBuf,
    /// The folder for results.json, results.md and results.svg.
    #[arg(long)]
    output: PathBuf,
    /// Keep the folder's earlier results for the cases that are not run now.
    #[arg(long)]
    keep: bool,
    /// Rewrite the marked block of this Markdown page, and draw the chart beside it.
    #[arg(long, value_name = "PAGE")]
    docs: Option<PathBuf>,
    /// Runs of each case; the median is reported.
    #[arg(long, default_value_t = 3, value_parser = positive())]
    runs: usize,
    #[command(flatten)]
    sizes: Sizes,
}

#[derive(clap::Args, Clone, Copy)]
struct Sizes {
    /// Real members in the base case.
    #[arg(long, default_value_t = 5, value_parser = positive())]
    members: usize,
    /// ConfigMaps of 1 KiB in the base case.
    #[arg(long, default_value_t = 1000, value_parser = positive())]
    objects: usize,
    /// Single edits in each run.
    #[arg(long, default_value_t = 200, value_parser = positive())]
    edits: usize,
    /// Real members in the case `members`.
    #[arg(long, default_value_t = 20, value_parser = positive())]
    many_members: usize,
    /// Members in the case `simulated`.
    #[arg(long, default_value_t = 1000, value_parser = positive())]
    simulated_members: usize,
    /// MiB of Secrets in the case `unrelated`.
    #[arg(long, default_value_t = 500, value_parser = positive())]
    unrelated_mib: usize,
    /// The floor's requests in flight to each member.
    #[arg(long, default_value_t = 64, value_parser = positive())]
    in_flight: usize,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { cases, confed, output, keep, docs, runs, sizes } = arguments;
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    ensure!(confed.is_file(), "there is no {}; `make bench` builds it", confed.display());
    if let Some(page) = &docs {
        report::check_page(page)?;
    }
    // Each simulated member takes three descriptors here and one in the operator.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let mut report = Report::open(&output, keep)?;
    let mut lab = Lab::new(confed, sizes);
    for &case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        let mut samples = Vec::new();
        for run in 1..=runs {
            let start = Instant::now();
            let figures = case.run(&mut lab, run).await.with_context(|| format!("in {case}"))?;
            eprintln!("{case}, run {run} of {runs}, took {:.0?}", start.elapsed());
            figures.iter().for_each(|figure| eprintln!("  {figure}"));
            samples.push(figures);
        }
        report.record(case, samples);
        report.save(&output)?;
    }
    println!("{}", report.markdown());
    eprintln!("The results and the chart are in {}", output.display());
    docs.map_or(Ok(()), |page| report.publish(&page))
}
