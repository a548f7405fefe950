//! The service account that join makes in a member, with its roles and bindings.

use std::collections::BTreeSet;

use confed_client::{Cause, Cluster, Deletion, Typed};
use confed_cluster_registry::MEMBER_NAMESPACE;
use confed_model::marks;
use k8s_openapi::api::{
    core::v1::{Namespace, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject},
};

use crate::{
    error::{During, Error},
    rights::{RBAC, Right},
};

/// The value of [`marks::INTERNAL`] on these objects.
const MARK: &str = "access";

/// Annotation on the ClusterRole of a confined account: the namespaces in which it has Roles.
const NAMESPACES: &str = "confed.dev/namespaces";

/// The five objects that share the account's name, and a Role and a binding in each namespace that
/// it is confined to.
pub(crate) struct Account<'a> {
    pub(crate) member: &'a Cluster,
    pub(crate) name: &'a str,
}

impl Account<'_> {
    /// Makes the account, and adds `rights` to whatever it was granted before. But if they are
    /// confined to some namespaces, it loses what it had elsewhere.
    ///
    /// The ClusterRole owns the rest, so that the garbage collector finishes what unjoin begins.
    pub(crate) async fn grant(&self, rights: &[Right]) -> Result<(), Error> {
        let cluster_role = self.read::<ClusterRole>("").await?;
        let account = self.read::<ServiceAccount>(MEMBER_NAMESPACE).await?;
        let cluster_binding = self.read::<ClusterRoleBinding>("").await?;
        let confined_to = rights.iter().filter_map(|right| right.namespace.as_deref());
        let confined_to: BTreeSet<_> = confined_to.filter(|it| *it != MEMBER_NAMESPACE).collect();
        let mut roles = Vec::<(&str, Role, RoleBinding)>::new();
        for namespace in [MEMBER_NAMESPACE].into_iter().chain(confined_to.iter().copied()) {
            roles.push((namespace, self.read(namespace).await?, self.read(namespace).await?));
        }
        for (namespace, ..) in &roles {
            ensure_namespace(self.member, namespace).await?;
        }
        for left in namespaces_of(&cluster_role).filter(|it| !confined_to.contains(it)) {
            self.delete_role(left).await?;
        }

        let grant = |rules: &mut Option<_>, namespace: Option<&str>| {
            let here = rights.iter().filter(|right| right.namespace.as_deref() == namespace);
            here.for_each(|right| right.grant_in(rules.get_or_insert_default()));
        };
        let role_ref = |kind: &str| RoleRef {
            api_group: RBAC.into(),
            kind: kind.into(),
            name: self.name.into(),
        };
        let subjects = Some(vec![Subject {
            api_group: None,
            kind: "ServiceAccount".into(),
            namespace: Some(MEMBER_NAMESPACE.into()),
            name: self.name.into(),
        }]);
        let edit = |role: &mut ClusterRole| {
            role.metadata.annotations.iter_mut().for_each(|it| _ = it.remove(NAMESPACES));
            if !confined_to.is_empty() {
                role.annotate(NAMESPACES, Vec::from_iter(confined_to.iter().copied()).join(","));
                role.rules.iter_mut().for_each(|rules| rules.retain(survives_confinement));
            }
            grant(&mut role.rules, None);
        };
        let owner = self.write(cluster_role, None, edit).await?;
        let owner = Some(&owner);
        self.write(account, owner, |it| it.automount_service_account_token = Some(false)).await?;
        let bind = |kind| (role_ref(kind), subjects.clone());
        self.write(cluster_binding, owner, |it| (it.role_ref, it.subjects) = bind("ClusterRole"))
            .await?;
        for (namespace, role, binding) in roles {
            self.write(role, owner, |it| grant(&mut it.rules, Some(namespace))).await?;
            self.write(binding, owner, |it| (it.role_ref, it.subjects) = bind("Role")).await?;
        }
        Ok(())
    }

    async fn get<K: Typed>(&self, namespace: &str) -> Result<Option<K>, Error> {
        let step = format!("read {} in the member", K::key(namespace, self.name));
        self.member.api(namespace).get(self.name).await.during(step)
    }

    /// The stored object, or an empty one if there is none. Fails if join did not make it.
    async fn read<K: Typed + Default>(&self, namespace: &str) -> Result<K, Error> {
        let found = self.get::<K>(namespace).await?;
        if found.as_ref().is_some_and(|it| !is_ours(it)) {
            return Err(Error::ForeignObject(K::key(namespace, self.name).to_string()));
        }
        let mut object = found.unwrap_or_else(|| K::named(self.name));
        object.meta_mut().namespace = (!namespace.is_empty()).then(|| namespace.into());
        Ok(object)
    }

    /// Stores `found` with its label, its `owner` and the `edit`, unless that changes nothing.
    async fn write<K: Typed + Clone + PartialEq>(
        &self,
        found: K,
        owner: Option<&ClusterRole>,
        edit: impl FnOnce(&mut K),
    ) -> Result<K, Error> {
        let mut object = found.clone().with_label(marks::INTERNAL, MARK);
        if let Some(owner) = owner.and_then(|owner| kube::Resource::owner_ref(owner, &())) {
            object.meta_mut().owner_references = Some(vec![owner]);
        }
        edit(&mut object);
        if object == found {
            return Ok(found);
        }
        let namespace = found.meta().namespace.as_deref().unwrap_or_default();
        let step = format!("write {} in the member", K::key(namespace, self.name));
        self.member.api(namespace).save(&object).await.during(step)
    }

    /// Deletes all its objects, with credentials other than the account's own. Returns whether the
    /// account was among them, which revokes every token that it was given.
    pub(crate) async fn remove(&self) -> Result<bool, Error> {
        let role = self.get::<ClusterRole>("").await?;
        for namespace in role.iter().filter(|it| is_ours(*it)).flat_map(namespaces_of) {
            self.delete_role(namespace).await?;
        }
        self.delete::<ClusterRole>("").await?;
        let is_revoked = self.delete::<ServiceAccount>(MEMBER_NAMESPACE).await?;
        self.delete::<ClusterRoleBinding>("").await?;
        self.delete_role(MEMBER_NAMESPACE).await?;
        Ok(is_revoked)
    }

    async fn delete_role(&self, namespace: &str) -> Result<(), Error> {
        self.delete::<Role>(namespace).await?;
        self.delete::<RoleBinding>(namespace).await.map(drop)
    }

    /// Deletes the ClusterRole, which grants that right itself, and then the account, by a right
    /// from the Role. Returns whether it deleted the account.
    pub(crate) async fn remove_itself(&self) -> Result<bool, Error> {
        self.delete::<ClusterRole>("").await?;
        let deleted = self.delete::<ServiceAccount>(MEMBER_NAMESPACE).await;
        match deleted.as_ref().err().and_then(Error::cause) {
            // The garbage collector may have been quicker.
            Some(Cause::Forbidden | Cause::Unauthorized) => Ok(false),
            _ => deleted,
        }
    }

    /// Returns whether the object was there, and join's.
    async fn delete<K: Typed>(&self, namespace: &str) -> Result<bool, Error> {
        let step = format!("delete {} in the member", K::key(namespace, self.name));
        let deletion = self.member.api::<K>(namespace).delete_if(self.name, is_ours).await;
        Ok(deletion.during(step)? == Deletion::Deleted)
    }
}

/// Creates the namespace `name` in `member`. If it exists, that takes no right to create one.
pub(crate) async fn ensure_namespace(member: &Cluster, name: &str) -> Result<(), Error> {
    let step = || format!("create the namespace {name} in the member");
    match member.api::<Namespace>("").get(name).await.during(step())? {
        Some(_) => Ok(()),
        None => member.create_namespace(name).await.during(step()),
    }
}

fn namespaces_of(role: &ClusterRole) -> impl Iterator<Item = &str> {
    role.annotation(NAMESPACES).into_iter().flat_map(|names| names.split(','))
}

/// Whether a rule of the ClusterRole is about confed's own objects, and not about copies.
fn survives_confinement(rule: &PolicyRule) -> bool {
    let has = |list: &Option<Vec<String>>, name: &str| list.iter().flatten().any(|it| it == name);
    let is_own_role = has(&rule.resources, "clusterroles") && rule.resource_names.is_some();
    let is_flow_control = has(&rule.api_groups, "flowcontrol.apiserver.k8s.io")
        && (rule.resource_names.is_some() || rule.verbs == ["create"]);
    is_own_role || is_flow_control
}

fn is_ours(object: &impl Typed) -> bool {
    object.label(marks::INTERNAL) == Some(MARK)
}
