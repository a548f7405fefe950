//! Carrying an import out.

use confed_client::Cluster;
use confed_enroll::Error;
use futures::{StreamExt, stream};

use super::{
    Inventory, Message, Tool,
    host::{self, HostObject},
    kubefed,
    members::MemberImport,
    message::Reporter,
};

/// Enough that a few dead members do not hold up the rest.
const JOINS_AT_ONCE: usize = 16;

impl Inventory {
    /// Joins the clusters, and creates the sources and Propagations on `host`.
    ///
    /// It changes no object that is there, except to add labels to a MemberCluster and to mend its
    /// credentials, so it can be run again at any time. `on_message` is called after each step.
    pub async fn apply(
        &self,
        host: &Cluster,
        mut on_message: impl FnMut(Message),
    ) -> Result<(), Error> {
        let report = &mut Reporter(&mut on_message);
        self.report_ignored(report);
        // This fails where confed is not installed.
        confed_enroll::member_names(host).await?;
        if self.tool == Tool::KubeFed {
            kubefed::check_stopped(self, host, report).await?;
        }
        self.join_all(host, report).await?;

        let mut conversions = self.conversions(Some(host), report).await?;
        conversions.retain(|conversion| {
            let refusal = conversion.refusal(&self.options);
            refusal.inspect(|why| report.left_out(&conversion.subject, why)).is_none()
        });
        for namespace in host::missing_namespaces(Some(host), &conversions).await {
            if let Err(why) = create(host, &namespace, report).await {
                report.left_out(&namespace.key, why);
            }
        }
        for conversion in conversions {
            let created = async {
                create(host, &conversion.source, report).await?;
                create(host, &conversion.propagation, report).await
            };
            if let Err(why) = created.await {
                report.left_out(&conversion.subject, why);
            }
        }
        Ok(())
    }

    async fn join_all(&self, host: &Cluster, report: &mut Reporter<'_>) -> Result<(), Error> {
        let (candidates, existing) = (self.candidates(report), host::members(Some(host)).await?);
        let joins = stream::iter(&candidates).map(async |candidate| {
            let import = MemberImport { host, candidate, options: &self.options };
            (candidate, import.run(existing.get(&candidate.name)).await)
        });
        let mut joins = joins.buffered(JOINS_AT_ONCE);
        let mut name_clash = None;
        while let Some((candidate, result)) = joins.next().await {
            match result {
                Ok((outcome, notes)) => {
                    report.done(format_args!("MemberCluster {}", candidate.name), outcome);
                    notes.iter().for_each(|note| report.note(&candidate.subject, note));
                }
                // The placements would send objects to the wrong cluster.
                Err(error @ Error::NameTaken(_)) if self.tool == Tool::KubeFed => {
                    name_clash = Some(error)
                }
                Err(error) => report.left_out(&candidate.subject, error),
            }
        }
        name_clash.map_or(Ok(()), |error| {
            Err(Error::Unusable(format!("no Federated object is imported: {error}")))
        })
    }
}

async fn create(
    host: &Cluster,
    wanted: &HostObject,
    report: &mut Reporter<'_>,
) -> Result<(), String> {
    let name = kubefed::short_name(&wanted.key);
    if wanted.exists {
        report.done(name, "unchanged");
        return Ok(());
    }
    let created = host.execute(&wanted.creation()).await;
    created.map_err(|error| format!("cannot create {name} on the host: {error}"))?;
    report.done(name, "created");
    Ok(())
}
