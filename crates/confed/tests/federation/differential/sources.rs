//! What people do on the host, and how a case begins.

use confed_testbed::{ApiError, eventually, propagation, scratch_file};
use fastrand::Rng;
use serde_json::{Value, json};

use super::case::{Case, LOCAL_LABEL, REPLICAS, assert_refusal};
use super::catalog::pick;
use super::compare::{comparable, differences};
use super::pointer::{Edit, edited, items, remove, set};

/// How often a step is drawn again because it is invalid or changes nothing.
const DRAWS: usize = 12;

const LAST_APPLIED: &str =
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Create,
    Replace,
    ClientSideApply,
    ServerSideApply,
}

impl Case<'_> {
    /// Creates the source and its Propagation, at times over an object that the member has.
    pub(super) async fn begin(&mut self, rng: &mut Rng) {
        self.manifest = self.draw_valid(rng).await;
        self.create_source(rng).await;
        if rng.u8(..4) == 0 {
            self.draw_overrides(rng).await;
        }
        match rng.u8(..7) {
            3 if !self.keeps_pods => self.plant_near_miss(rng).await,
            0 => self.plant("Adopt", self.wanted(), rng).await,
            1 | 2 if !self.keeps_pods => {
                let mut other = self.draw_valid(rng).await;
                other["metadata"] = json!({"name": self.name});
                self.may_need_replacement = self.kind.may_need_replacement(&other, &self.wanted());
                self.plant("Overwrite", other, rng).await;
            }
            _ => {}
        }
        self.declare().await;
    }

    /// One change on the host. With one to a round, confed cannot be at work on a forgotten state.
    pub(super) async fn change_host(&mut self, rng: &mut Rng) {
        let before = self.wanted();
        match rng.u8(..12) {
            0 => self.recreate_source(rng).await,
            1 => {
                self.replace = !self.replace;
                self.declare().await;
            }
            2 | 3 => {
                self.draw_overrides(rng).await;
                self.declare().await;
            }
            _ => self.edit_source(rng).await,
        }
        self.may_need_replacement |= self.kind.may_need_replacement(&before, &self.wanted());
    }

    async fn draw_valid(&self, rng: &mut Rng) -> Value {
        for _ in 0..DRAWS * 10 {
            let manifest = self.kind.draw(rng, &self.name);
            if self.is_valid(&manifest).await {
                return manifest;
            }
        }
        panic!("the member refuses every {} of the catalog", self.kind.kind);
    }

    async fn draw_overrides(&mut self, rng: &mut Rng) {
        for _ in 0..DRAWS {
            let overrides = if rng.u8(..4) == 0 { vec![] } else { self.kind.draw_override(rng) };
            let wanted = edited(&self.manifest, &overrides);
            if overrides != self.overrides
                && self.permits(&self.wanted(), &wanted)
                && self.is_valid(&wanted).await
            {
                self.overrides = overrides;
                return;
            }
        }
    }

    async fn declare(&mut self) {
        let mut source =
            json!({"apiVersion": self.kind.api_version, "kind": self.kind.kind, "name": self.name});
        let (_, namespace) = self.owner();
        if namespace != self.namespace() {
            source["namespace"] = json!(self.namespace());
        }
        if self.replace {
            source["replace"] = json!(true);
        }
        let mut spec = crate::federation::setup::spec(
            json!([source]),
            json!({"onConflict": self.on_conflict}),
        );
        if !self.overrides.is_empty() {
            let add = |(path, value): &(_, _)| json!({"op": "add", "path": path, "value": value});
            spec["overrides"] =
                json!([{"patch": self.overrides.iter().map(add).collect::<Value>()}]);
        }
        self.log(format!("host: the Propagation is {spec}"));
        self.rig.host().apply(propagation(namespace, &self.name, spec)).await;
    }

    /// Puts someone else's object where the copy will be.
    async fn plant(&mut self, on_conflict: &'static str, mut object: Value, rng: &mut Rng) {
        set(&mut object, LOCAL_LABEL, json!("yes"));
        let (method, manager) = *pick(rng, &[("POST", "helm"), ("APPLY", "pipeline")]);
        self.log(format!("member: {manager} makes, by {method}, {object}"));
        let query = format!("?fieldManager={manager}");
        let planted = self.send(self.rig.member(), method, &query, &object).await.unwrap();
        self.uid = Some(planted["metadata"]["uid"].clone());
        self.dependents = self.living_dependents().await;
        self.local_counts.extend(planted.pointer(REPLICAS).cloned());
        self.on_conflict = on_conflict;
        self.rig.tally.borrow_mut().takeovers += 1;
    }

    /// Plants, for `Adopt`, an object whose content is one edit away from the manifest's.
    async fn plant_near_miss(&mut self, rng: &mut Rng) {
        let wanted = self.wanted();
        let content = async |manifest: &Value| {
            let mut fresh = self.afresh(self.rig.member(), manifest, &Value::Null).await.ok()?;
            fresh["metadata"].take();
            if wanted.pointer(REPLICAS).is_none() {
                remove(&mut fresh, REPLICAS);
            }
            Some(comparable(&fresh))
        };
        for _ in 0..DRAWS {
            let other = edited(&wanted, &self.kind.draw_edit(rng));
            let theirs = content(&other).await;
            if theirs.is_some() && theirs != content(&wanted).await {
                self.may_need_replacement = self.kind.may_need_replacement(&other, &wanted);
                self.is_in_conflict = true;
                return self.plant("Adopt", other, rng).await;
            }
        }
    }

    /// Ends a conflict in favour of the source.
    pub(super) async fn overwrite(&mut self) {
        (self.on_conflict, self.is_in_conflict) = ("Overwrite", false);
        self.declare().await;
    }

    async fn edit_source(&mut self, rng: &mut Rng) {
        for _ in 0..DRAWS {
            let edit: Edit = (0..rng.u8(1..4)).flat_map(|_| self.kind.draw_edit(rng)).collect();
            let manifest = edited(&self.manifest, &edit);
            if manifest != self.manifest
                && self.permits(&self.manifest, &manifest)
                && self.is_valid(&manifest).await
                && self.is_valid(&edited(&manifest, &self.overrides)).await
            {
                self.manifest = manifest;
                self.log(format!("host: the manifest gets {}", json!(edit)));
                // An apply can leave some of the old behind, and some fields cannot be updated.
                let verb = draw_verb(rng, Verb::Replace);
                if !self.write_source(verb).await && !self.write_source(Verb::Replace).await {
                    self.recreate_source(rng).await;
                }
                return;
            }
        }
    }

    async fn recreate_source(&mut self, rng: &mut Rng) {
        self.log("host: the source is deleted".into());
        self.delete(self.rig.host()).await;
        self.rig.host().wait_gone(&self.kind.qualified(), self.namespace(), &self.name).await;
        self.create_source(rng).await;
    }

    async fn create_source(&mut self, rng: &mut Rng) {
        let verb = draw_verb(rng, Verb::Create);
        // An apply drops what a creation keeps, such as a null in free-form content.
        let is_exact = self.write_source(verb).await || self.write_source(Verb::Replace).await;
        assert!(is_exact, "the host does not hold {}: {:#?}", self.manifest, self.history);
    }

    /// Says whether the source now is what the manifest gives on the host, and nothing else.
    async fn write_source(&mut self, verb: Verb) -> bool {
        let host = self.rig.host();
        let written = match verb {
            Verb::Create => {
                self.send(host, "POST", "?fieldManager=kubectl-create", &self.manifest).await
            }
            Verb::Replace => self.replace_source().await,
            Verb::ServerSideApply => {
                self.send(host, "APPLY", "?fieldManager=kubectl", &self.manifest).await
            }
            Verb::ClientSideApply => {
                let file = scratch_file("manifest.json", self.manifest.to_string());
                let file = format!("--filename={}", file.display());
                let flags = ["--validate=false", "--openapi-patch=false", "--output=name"];
                let apply = ["apply", &file, "--namespace", &self.rig.namespace];
                if host.kubectl(&[&apply[..], &flags[..]].concat()).await.code != 0 {
                    return false;
                }
                Ok(self.get(host).await.expect("kubectl applied the source"))
            }
        };
        let Ok(mut source) = written else { return false };
        let shown = if self.history.is_empty() { self.manifest.to_string() } else { String::new() };
        self.log(format!("host: {verb:?} {shown}"));
        self.note_pull_policy(&source);
        let mut managers = items(&source["metadata"]["managedFields"]).iter();
        self.shows_count = managers.any(|it| it["fieldsV1"]["f:spec"]["f:replicas"].is_object());
        remove(&mut source, LAST_APPLIED);
        let fresh = self.afresh(host, &self.manifest, &source).await.unwrap();
        differences(&fresh, &source).is_empty()
    }

    async fn replace_source(&self) -> Result<Value, ApiError> {
        let host = self.rig.host();
        eventually("a replace that no controller overtakes", || async {
            let (source, mut manifest) = (self.get(host).await, self.manifest.clone());
            for field in ["/metadata/resourceVersion", "/metadata/finalizers"] {
                let value = source.as_ref().and_then(|source| source.pointer(field));
                set(&mut manifest, field, value.cloned().unwrap_or_default());
            }
            let reply = self.send(host, "PUT", "?fieldManager=kubectl-replace", &manifest).await;
            Some(reply.inspect_err(assert_refusal))
                .filter(|reply| !matches!(reply, Err(ApiError { code: 409, .. })))
        })
        .await
    }

    fn note_pull_policy(&mut self, source: &Value) {
        let Some(template) = &self.kind.template else { return };
        let container = source.pointer(&format!("{template}/spec/containers/0")).unwrap();
        let field = format!(
            r#"{}/f:spec/f:containers/k:{{"name":{}}}/f:imagePullPolicy"#,
            template.replace('/', "/f:"),
            container["name"]
        );
        // A client-side apply owns the defaults too, but its annotation shows that it set none.
        let has_manifest = source.pointer(LAST_APPLIED).is_some();
        let mut managers = (items(&source["metadata"]["managedFields"]).iter())
            .filter(|entry| !has_manifest || entry["manager"] != "kubectl-client-side-apply");
        let is_owned = managers.any(|entry| entry["fieldsV1"].pointer(&field).is_some());
        self.pull_policy = is_owned.then(|| container["imagePullPolicy"].clone());
    }
}

/// A client-side apply is rare, because it costs a start of kubectl.
fn draw_verb(rng: &mut Rng, whole: Verb) -> Verb {
    match rng.u8(..10) {
        0 => Verb::ClientSideApply,
        1..4 => whole,
        _ => Verb::ServerSideApply,
    }
}
