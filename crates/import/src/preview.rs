//! The objects that an import would make.

use confed_client::Cluster;
use confed_enroll::Error;
use serde_json::Value;

use super::{Inventory, Message, host, members, message::Reporter};

impl Inventory {
    /// The objects to create on the host, in an order that kubectl can apply. It writes nothing,
    /// reaches no member and runs no plugin.
    ///
    /// With `host`, whatever would replace a different object there is left out.
    pub async fn preview(
        &self,
        host: Option<&Cluster>,
        mut on_message: impl FnMut(Message),
    ) -> Result<Vec<Value>, Error> {
        let report = &mut Reporter(&mut on_message);
        self.report_ignored(report);
        let mut objects = self.preview_members(host, report).await?;
        let mut conversions = self.conversions(host, report).await?;
        conversions.retain(|conversion| {
            let hidden = conversion.source.key.kind().is_secret() && !self.options.show_secrets;
            if hidden {
                let why =
                    "its values are printed only with --show-secrets; --apply needs no such flag";
                report.left_out(&conversion.subject, why);
            } else if let Some(why) = conversion.refusal(&self.options) {
                report.note(&conversion.subject, why);
            }
            !hidden
        });
        let namespaces = host::missing_namespaces(host, &conversions).await;
        objects.extend(namespaces.into_iter().map(|it| it.object));
        for conversion in conversions {
            // Applied again, a source would lose what an earlier apply added to it.
            if conversion.source.exists {
                let why = "its source is on the host already, and is not printed";
                report.note(&conversion.subject, why);
            } else {
                objects.push(conversion.source.object);
            }
            objects.push(conversion.propagation.object);
        }
        Ok(objects)
    }

    async fn preview_members(
        &self,
        host: Option<&Cluster>,
        report: &mut Reporter<'_>,
    ) -> Result<Vec<Value>, Error> {
        let existing = host::members(host).await?;
        let with_credentials = self.options.keep_credentials && self.options.show_secrets;
        let (mut objects, mut lacks_credentials) = (Vec::new(), false);
        for candidate in self.candidates(report) {
            if let Some(member) = existing.get(&candidate.name) {
                let (_, notes) = members::new_labels(&candidate, Some(member));
                let exists = format!("the member {} exists, and is not printed", candidate.name);
                report.note(&candidate.subject, exists);
                notes.iter().for_each(|note| report.note(&candidate.subject, note));
                continue;
            }
            let identity = candidate.identity.as_ref();
            if identity.is_some_and(|it| it.has_proxy_password()) && !self.options.show_secrets {
                let why = "its proxy's password is printed only with --show-secrets";
                report.left_out(&candidate.subject, why);
                continue;
            }
            if with_credentials || identity.is_some() {
                match candidate.secret(host, &self.options.confed_namespace).await {
                    Ok(secret) => objects.push(secret.object),
                    Err(why) => {
                        report.left_out(&candidate.subject, why);
                        continue;
                    }
                }
            } else if let Err(why) = candidate.config(&self.options) {
                report.note(&candidate.subject, format_args!("--apply could not join it: {why}"));
            }
            match identity {
                Some(identity) => report.note(&candidate.subject, identity.next_step()),
                None => lacks_credentials |= !with_credentials,
            }
            objects.push(candidate.member());
        }
        if lacks_credentials {
            report.note("credentials", "they are not printed; each member gets its own with --apply, or from `confed join`");
        }
        Ok(objects)
    }
}
