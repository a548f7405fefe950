//! Tokens are rotated, renewed and run out.

use confed_testbed::{
    Api, Exchange, Fault, Fleet, Kubeconfig, NAMESPACE, QUIET, condition, config_map, eventually,
    labelled, never, secret, secret_value, unique,
};
use serde_json::{Value, json};

use crate::members::{
    MEMBER, assert_says, documented_rules, edit, federated_namespace, fleet, join, not_ready,
    tokens::{aged, expiry, life},
};

/// The first member's credentials for a new account with an hour's token and the documented
/// rights, which may also ask for tokens of its own.
async fn account(fleet: &Fleet) -> Kubeconfig {
    let (member, name) = (&fleet.members[0], unique("account"));
    let claim = format!("confed-claim-{}", fleet.federation);
    let rules = json!(documented_rules()).to_string().replace("confed-claim-default", &claim);
    let mut rules: Vec<Value> = serde_json::from_str(&rules).unwrap();
    rules.push(json!({
        "apiGroups": [""], "resources": ["serviceaccounts/token"],
        "verbs": ["create"], "resourceNames": [name],
    }));
    let user = member.user(&name, rules.into()).await;
    member.credentials().with_token(user.kubeconfig().token())
}

/// Stores credentials as `confed join` does.
async fn store_as_joined(host: &Api, credentials: &Kubeconfig) {
    let secret = secret(NAMESPACE, "eu-1", json!({"kubeconfig": credentials.text()}));
    host.apply(labelled(secret, json!({"confed.dev/internal": "credentials"}))).await;
}

async fn stored_token(host: &Api) -> String {
    let text = secret_value(&host.get("Secret", NAMESPACE, "eu-1").await, "kubeconfig").unwrap();
    confed_testbed::yaml(&text)["users"][0]["user"]["token"].as_str().unwrap().to_owned()
}

async fn renewed(host: &Api, old: &str) -> String {
    eventually("a new token", || async { Some(stored_token(host).await).filter(|new| new != old) })
        .await
}

fn bears(token: &str) -> impl Fn(&Exchange) -> bool + Send + Sync + use<> {
    let header = format!("Bearer {token}");
    move |it| it.headers.get("authorization").is_some_and(|value| *value == header)
}

fn asks_for_a_token(exchange: &Exchange) -> bool {
    exchange.path.ends_with("/token")
}

#[tokio::test]
async fn writes_and_watches_move_to_a_rotated_token() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let (old, new) = (account(&fleet).await, account(&fleet).await);
    host.register_member("eu-1", &old, &json!({})).await;
    let ns = federated_namespace(&fleet, "rotated").await;
    member.wait_exists("ConfigMap", &ns, "app").await;

    host.register_member("eu-1", &new, &json!({})).await;
    let watches =
        |it: &Exchange| it.is_watch() && it.is_for("configmaps") && bears(new.token())(it);
    eventually("a watch with the new token", || async { member.proxy().count(watches) > 0 }).await;
    member.proxy().inject(Fault::Status(401), bears(old.token()));
    member.proxy().reset_connections().await;

    let data = edit(host, &ns, "second").await;
    member.wait_data(&ns, "app", data.clone()).await;
    member.apply(config_map(&ns, "app", json!({"key": "drift"}))).await;
    member.wait_data(&ns, "app", data).await;
    host.wait_ready(MEMBER, "", "eu-1").await;
}

#[tokio::test]
async fn a_token_that_runs_out_during_an_outage_says_to_join_again() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    join(&fleet, &[]).await;
    let fresh = member.credentials().with_token(&stored_token(host).await);
    member.proxy().cut().await;
    let dying = aged(member, &fresh, life(fresh.token()) - 3);
    store_as_joined(host, &dying).await;
    let message = not_ready(host, "eu-1", "CredentialsExpired").await;
    assert_says(&message, &[&expiry(dying.token()), "join again"]);

    // The server allows a minute's leeway, so this stands for the same token later on.
    let dead = aged(member, &dying, 3600);
    store_as_joined(host, &dead).await;
    let at = expiry(dead.token());
    host.wait_for(MEMBER, "", "eu-1", |it| it["status"]["credentialsExpireAt"] == at).await;
    member.proxy().heal();
    let refusals = || member.proxy().count(|it| it.status == Some(401));
    eventually("the member to refuse it", || async { refusals() >= 2 }).await;
    not_ready(host, "eu-1", "CredentialsExpired").await;

    join(&fleet, &[]).await;
    host.wait_ready(MEMBER, "", "eu-1").await;
}

#[tokio::test]
async fn the_token_that_join_made_is_renewed_once_even_while_suspended() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    join(&fleet, &[]).await;
    host.patch(MEMBER, "", "eu-1", json!({"spec": {"suspend": true}})).await;
    host.wait_reason(MEMBER, "", "eu-1", "Suspended").await;

    let joined = member.credentials().with_token(&stored_token(host).await);
    let old = aged(member, &joined, life(joined.token()) / 2);
    let writes = member.proxy().count(Exchange::is_write);
    store_as_joined(host, &old).await;
    let new = renewed(host, old.token()).await;
    assert_eq!(life(&new), life(joined.token()));
    let at = expiry(&new);
    host.wait_for(MEMBER, "", "eu-1", |it| it["status"]["credentialsExpireAt"] == at).await;
    let name = "confed_member_credentials_expiry_timestamp_seconds";
    let seconds = at.parse::<jiff::Timestamp>().unwrap().as_second() as f64;
    eventually("the metric", || async { fleet.operator.metric(name, &[]).await == seconds }).await;
    assert_eq!(member.proxy().count(Exchange::is_write), writes + 1);
    assert!(!fleet.operator.logs().contains(&new));
}

#[tokio::test]
async fn a_fenced_host_renews_its_token_and_writes_nothing_else() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    join(&fleet, &[]).await;
    let claim = format!("confed-claim-{}", fleet.federation);
    member.patch("Lease", NAMESPACE, &claim, json!({"spec": {"holderIdentity": "another"}})).await;
    host.wait_reason(MEMBER, "", "eu-1", "ClaimedByAnotherHost").await;

    let joined = member.credentials().with_token(&stored_token(host).await);
    let old = aged(member, &joined, life(joined.token()) / 2);
    let writes = member.proxy().count(Exchange::is_write);
    store_as_joined(host, &old).await;
    let at = expiry(&renewed(host, old.token()).await);
    host.wait_for(MEMBER, "", "eu-1", |it| it["status"]["credentialsExpireAt"] == at).await;
    assert_eq!(member.proxy().count(Exchange::is_write), writes + 1);
}

#[tokio::test]
async fn only_a_working_token_is_stored_and_only_in_a_secret_that_join_made() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let (proxy, old) = (member.proxy(), aged(member, &account(&fleet).await, 1800));
    host.register_member("eu-1", &old, &json!({})).await;
    host.wait_ready(MEMBER, "", "eu-1").await;
    never("a renewal", QUIET, || async { proxy.count(asks_for_a_token) > 0 }).await;

    let is_old = bears(old.token());
    proxy.inject(Fault::Status(401), move |it| !is_old(it));
    store_as_joined(host, &old).await;
    let failing = |it: &Value| condition(it, "TokenRenewal")["status"] == "False";
    let status = host.wait_for(MEMBER, "", "eu-1", failing).await;
    assert_says(
        condition(&status, "TokenRenewal")["message"].as_str().unwrap(),
        &["does not work"],
    );
    assert_eq!(condition(&status, "Ready")["status"], "True");
    assert_eq!(stored_token(host).await, old.token());

    proxy.heal();
    renewed(host, old.token()).await;
    host.wait_for(MEMBER, "", "eu-1", |it| condition(it, "TokenRenewal").is_null()).await;
}

#[tokio::test]
async fn credentials_stored_during_a_renewal_are_not_overwritten() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let (old, theirs) = (aged(member, &account(&fleet).await, 1800), account(&fleet).await);
    host.register_member("eu-1", &old, &json!({})).await;
    let stores = |it: &Exchange| it.is_for("secrets") && it.is_write();
    let proxy = fleet.host_proxy();
    proxy.inject(Fault::Delay(confed_testbed::PATIENCE), stores);
    store_as_joined(host, &old).await;
    eventually("the new token on its way", || async { proxy.count(stores) > 0 }).await;

    // Frozen, the operator cannot hear of the change and call its write off.
    fleet.operator.freeze();
    store_as_joined(host, &theirs).await;
    proxy.heal();
    let refused = |it: &Exchange| stores(it) && it.status == Some(409);
    eventually("a conflict", || async { proxy.count(refused) > 0 }).await;
    assert_eq!(stored_token(host).await, theirs.token());
}

#[tokio::test]
async fn a_host_that_lacks_the_claim_renews_its_token_and_does_nothing_else() {
    let fleet = fleet(1).proxied().stopped().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let old = aged(member, &account(&fleet).await, 1800);
    store_as_joined(host, &old).await;
    host.patch(MEMBER, "", "eu-1", json!({"spec": {"flowControl": true}})).await;
    let metadata = json!({"name": format!("confed-claim-{}", fleet.federation)});
    let claim = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": metadata, "spec": {"holderIdentity": "another-host"},
    });
    member.apply_in(NAMESPACE, claim).await;
    fleet.operator.start().await;
    not_ready(host, "eu-1", "ClaimedByAnotherHost").await;
    renewed(host, old.token()).await;
    let chore = |it: &Exchange| {
        (it.is_write() && !it.path.ends_with("/token")) || it.path.contains("flowcontrol")
    };
    never("a chore", QUIET, || async { member.proxy().count(chore) > 0 }).await;

    fleet.confed(&["takeover"]).await.success();
    eventually("flow control to be tended", || async { member.proxy().count(chore) > 1 }).await;
}
