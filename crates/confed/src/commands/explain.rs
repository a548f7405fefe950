//! `confed explain`.

use confed_inspect::{
    Error, Leader,
    explain::{CopyExplanation, Explanation, MemberExplanation, from_status},
};
use confed_planner::Policy;
use itertools::Itertools;

use super::status::{tone_of, warn_of_absence};
use crate::{
    context::{Context, Globals},
    exit::Exit,
    inspecting::InspectFlags,
    object_name::ObjectName,
    output::Format,
    print::{self, Tone, one_line},
};

/// Tell why an object is, or is not, in each member
///
/// For a source on the host, or the name of a copy: which Propagation takes it, why each member is
/// chosen or not, which overrides apply, which label or annotation fills each placeholder, where a copy differs and who last changed it, which
/// workloads use it, and what blocks it. It prints no value, so it is safe for Secrets.
///
/// Without the right to read the members' credentials, it tells what the stored statuses do. It
/// exits with 1 if no Propagation takes the object.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Why does eu-1 have the wrong value?
  confed explain configmap/app -n shop --member eu-1

  # Where is this Secret, and what uses it?
  confed explain secret/api-key -n shop")]
pub(crate) struct Args {
    /// The object, such as configmap/app, cm/app or deployment.apps/web
    #[arg(value_name = "KIND/NAME")]
    pub(super) object: ObjectName,

    /// Only this member; may be repeated
    #[arg(short, long = "member", value_name = "NAME", value_delimiter = ',')]
    pub(super) members: Vec<String>,

    /// Print for a program
    #[arg(short, long, value_name = "FORMAT")]
    pub(super) output: Option<Format>,

    #[command(flatten)]
    pub(super) inspect: InspectFlags,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect().await?;
        let (explanation, caveat) = self.answer(&context).await?;
        caveat.iter().for_each(print::note);
        match self.output {
            Some(format) => format.print(&explanation)?,
            None => show(&explanation),
        }
        let likely = explanation.other_namespaces.iter().map(|it| format!("-n {it}")).join(" or ");
        let is_unused = explanation.propagations.is_empty() && explanation.leftovers.is_empty();
        if is_unused && !likely.is_empty() {
            print::note(format_args!("did you mean {likely}?"));
        }
        warn_of_absence(&Leader::read(&context.host, &context.confed_namespace).await?);
        Ok(if explanation.propagations.is_empty() { Exit::Negative } else { Exit::Success })
    }

    /// The explanation, and why it tells less than it could.
    pub(super) async fn answer(
        &self,
        context: &Context,
    ) -> anyhow::Result<(Explanation, Option<String>)> {
        match self.read_members(context).await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Forbidden(_))) => {
                let caveat = format!("{error}, so this is what the stored statuses tell");
                Ok((self.read_statuses(context).await?, Some(caveat)))
            }
            explanation => Ok((explanation?, None)),
        }
    }

    async fn read_members(&self, context: &Context) -> anyhow::Result<Explanation> {
        let inspector = self.inspect.inspector(context).await?;
        let key = self.object.key(context, &inspector.installation.allowed_kinds).await?;
        let explanation = inspector.explain(&key, &self.members).await?;
        // A kind that the host does not serve was taken for namespaced, and may not be.
        if explanation.propagations.is_empty()
            && context.host.resource(key.kind(), None).await.is_err()
        {
            let cluster_wide = inspector.explain(&key.in_namespace(""), &self.members).await?;
            if !cluster_wide.propagations.is_empty() {
                return Ok(cluster_wide);
            }
        }
        Ok(explanation)
    }

    async fn read_statuses(&self, context: &Context) -> anyhow::Result<Explanation> {
        let resources = context.resources(Some(&context.namespace)).await?;
        let policies = resources.propagations.iter().filter_map(|it| Policy::decode(it).ok());
        let installation = self.inspect.assumed_installation(context, &policies.collect_vec());
        let key = self.object.key(context, &installation.allowed_kinds).await?;
        Ok(from_status(&context.host, &installation, &resources, &key, &self.members).await)
    }
}

fn show(explanation: &Explanation) {
    print::spans(&[(Tone::Heading, &explanation.object)]);
    field(2, "On the host", &explanation.on_host);
    for propagation in &explanation.propagations {
        print::line("");
        let via = format!(" takes it: {}", propagation.via);
        labelled(Tone::Heading, &propagation.propagation, &via);
        propagation.blockers.iter().for_each(|blocker| labelled(Tone::Bad, "  Blocked: ", blocker));
        propagation.notes.iter().for_each(|note| labelled(Tone::Plain, "  Note: ", note));
        propagation.members.iter().for_each(show_member);
    }
    if explanation.propagations.is_empty() {
        let whose = if explanation.live { "" } else { " that you may read" };
        print::line(format_args!("\nNo Propagation{whose} takes it."));
    }
    if !explanation.passed_over.is_empty() {
        print::spans(&[(Tone::Heading, "\nPassed over by")]);
        explanation.passed_over.iter().for_each(|why| labelled(Tone::Plain, "  ", why));
    }
    if !explanation.leftovers.is_empty() {
        print::spans(&[(Tone::Heading, "\nAlso in the members")]);
        explanation.leftovers.iter().for_each(show_member);
    }
}

fn show_member(member: &MemberExplanation) {
    let verdict = match (member.why.as_str(), member.chosen) {
        ("", _) => String::new(),
        (why, true) => format!(" is chosen: {why}"),
        (why, false) => format!(" is not chosen: {why}"),
    };
    labelled(Tone::Heading, &format!("  {}", member.name), &verdict);
    member.unknown.iter().for_each(|why| labelled(Tone::Bad, "    Unknown: ", why));
    member.copies.iter().for_each(show_copy);
}

fn show_copy(copy: &CopyExplanation) {
    let is_new = !copy.reason.is_empty() && copy.reason.as_str() != copy.state;
    let reason = if is_new { format!(" ({})", copy.reason) } else { String::new() };
    let object = format!("    {}: ", one_line(&copy.object));
    print::spans(&[
        (Tone::Plain, &object),
        (tone_of(&copy.state), &one_line(&copy.state)),
        (Tone::Plain, &one_line(&reason)),
    ]);
    copy.notes.iter().for_each(|note| labelled(Tone::Plain, "      ", note));
    copy.overrides.iter().for_each(|rule| field(6, "Override", rule));
    copy.values.iter().for_each(|origin| field(6, "Value", origin));
    if !copy.differs_in.is_empty() {
        field(6, "Differs in", &copy.differs_in.join(", "));
    }
    copy.changed_by.iter().for_each(|writer| field(6, "Changed by", writer));
    match copy.used_by.as_deref() {
        Some([]) => field(6, "Used by", "no workload"),
        Some(workloads) => field(6, "Used by", &workloads.join(", ")),
        None => {}
    }
}

/// Prints `label` in `tone`, and then `text`, which may come from a cluster.
fn labelled(tone: Tone, label: &str, text: &str) {
    print::spans(&[(tone, label), (Tone::Plain, &one_line(text))]);
}

fn field(indent: usize, name: &str, value: &str) {
    print::line(format_args!("{:indent$}{:12} {}", "", format!("{name}:"), one_line(value)));
}
