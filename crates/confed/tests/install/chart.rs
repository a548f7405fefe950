//! What the chart renders, with no server.

use std::fs;

use confed_operator::check_settings;
use confed_testbed::{repository, yaml};
use serde_json::{Value, json};

use crate::install::helm::{HELM_3, HELM_4, chart, find};

/// Values that turn on every option.
pub(crate) fn everything() -> Value {
    yaml(&format!(
        r#"
        image: {{repository: "registry.example.com:5000/team/confed", digest: "sha256:{}"}}
        imagePullSecrets: [{{name: pull}}]
        federation: "123"
        allowedKinds: [Deployment.apps, {{kind: Mouse.example.com, resource: mice}}]
        settings: {{limits: {{qps: 1000000}}, consumerKinds: [Rollout.argoproj.io]}}
        replicas: 3
        tenancy: {{approvalVerb: true}}
        listen: {{address: "::", port: 9090}}
        hostIssuer: {{enabled: true}}
        cloudIdentity:
          eks: {{roleARN: "arn:aws:iam::111122223333:role/confed"}}
          gke:
            workloadIdentityProvider: projects/1/locations/global/workloadIdentityPools/p/providers/host
            serviceAccount: confed@shop.iam.gserviceaccount.com
          aks: {{clientID: client, tenantID: tenant}}
        tunnel:
          enabled: true
          service: {{type: NodePort, annotations: {{example.com/note: "true"}}}}
          ingress: {{enabled: true, host: confed.example.com, className: nginx, tlsSecretName: tls}}
        podDisruptionBudget: {{maxUnavailable: 50%}}
        topologySpreadConstraints: [{{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}}]
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: rack, labelSelector: {{}}}}]
        nodeSelector: {{pool: system}}
        tolerations: [{{key: system, operator: Exists}}]
        priorityClassName: system-cluster-critical
        hostAliases: [{{ip: 127.0.0.1, hostnames: [eu.test]}}]
        podLabels: {{team: platform}}
        podAnnotations: {{example.com/note: "true"}}
        serviceAccount: {{annotations: {{example.com/role: confed}}}}
        extraEnv: [{{name: NO_PROXY, value: .test}}]
        serviceMonitor: {{enabled: true, labels: {{release: prometheus}}}}
        prometheusRule: {{enabled: true, runbookURL: "https://example.com/runbooks"}}
        dashboards: {{enabled: true, annotations: {{grafana_folder: confed}}}}
        networkPolicy:
          enabled: true
          metricsFrom: [{{namespaceSelector: {{matchLabels: {{team: monitoring}}}}}}]
          egress: [{{ports: [{{port: 443}}]}}]
        "#,
        "0".repeat(64),
    ))
}

#[tokio::test]
async fn both_helms_lint_the_chart_and_render_the_same() {
    for values in [json!({}), everything()] {
        for helm in [HELM_3, HELM_4] {
            helm.on_chart(None, &["lint", "--strict"], &chart(), &values).await.success();
        }
        assert_eq!(HELM_3.render(&values).await, HELM_4.render(&values).await);
    }
}

#[test]
fn the_chart_has_the_version_of_the_program() {
    let chart = yaml(&fs::read_to_string(chart().join("Chart.yaml")).unwrap());
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[tokio::test]
async fn the_schema_refuses_a_mistake_by_its_place() {
    let mistakes = [
        ("replicaCount", json!({"replicaCount": 1})),
        ("replicas", json!({"replicas": -1})),
        ("federation", json!({"federation": "Prod_1"})),
        ("federation", json!({"federation": "f".repeat(51)})),
        ("allowedKinds", json!({"allowedKinds": ["deployments.apps"]})),
        ("allowedKinds", json!({"allowedKinds": ["apps/v1/Deployment"]})),
        ("allowedKinds", json!({"allowedKinds": [{"kind": "Pod", "resource": "*"}]})),
        ("repository", json!({"image": {"repository": "example.com/confed:0.1.0"}})),
        ("qsp", json!({"settings": {"limits": {"qsp": 5}}})),
        ("qps", json!({"settings": {"limits": {"qps": 0}}})),
        ("resync", json!({"settings": {"resync": 600}})),
        ("admissionPolicy", json!({"tenancy": {"admissionPolicy": "false"}})),
    ];
    for (place, values) in &mistakes {
        for helm in [HELM_3, HELM_4] {
            let error = helm.template(values).await.failure();
            assert!(error.contains("schema") && error.contains(place), "{values}: {error}");
        }
    }
}

#[tokio::test]
async fn the_operator_understands_every_setting_that_the_schema_allows() {
    let settings = "limits:\n  qps: 1000000\n  burst: 2\n  concurrency: 3\nmaxConcurrency: 4\n\
        operationTimeout: 5s\nresync: 6s\npollInterval: 7s\nprobeInterval: 8s\nlogLevel: debug\n\
        logFormat: json\nworkerThreads: 9\ntrialPeriod: 11s\n";
    let understood = async |settings: Value| {
        let objects = HELM_4.render(&json!({"settings": settings})).await;
        let file = &find(&objects, "ConfigMap", "confed-settings")["data"]["settings.yaml"];
        check_settings(file.as_str().unwrap().as_bytes()).unwrap().changes
    };
    assert_eq!(understood(yaml(settings)).await, settings);
    let unset = HELM_4.render(&json!({})).await;
    assert_eq!(find(&unset, "ConfigMap", "confed-settings").get("data"), None);

    // The operator's refusal of an unknown key lists the keys that it knows.
    let refusal = check_settings(b"unknown: 1").unwrap_err();
    let (_, known) = refusal.trim_end_matches(')').split_once("known here: ").unwrap();
    let mut known: Vec<_> = known.split(", ").collect();
    known.sort_unstable();
    let schema = yaml(&fs::read_to_string(chart().join("values.schema.json")).unwrap());
    let allowed = schema["properties"]["settings"]["properties"].as_object().unwrap();
    assert_eq!(allowed.keys().collect::<Vec<_>>(), known);
}

#[tokio::test]
async fn a_change_of_settings_does_not_replace_the_pods() {
    let before = HELM_4.render(&json!({})).await;
    let after = HELM_4.render(&json!({"settings": {"logLevel": "debug"}})).await;
    assert_eq!(find(&before, "Deployment", "confed"), find(&after, "Deployment", "confed"));
}

#[tokio::test]
async fn each_allowed_kind_becomes_a_flag_and_a_right_to_read() {
    let kinds = [
        ("ConfigMap", "", "configmaps"),
        ("Endpoints", "", "endpoints"),
        ("Gateway.gateway.networking.k8s.io", "gateway.networking.k8s.io", "gateways"),
        ("Ingress.networking.k8s.io", "networking.k8s.io", "ingresses"),
        ("Mouse.example.com", "example.com", "mice"),
        ("NetworkPolicy.networking.k8s.io", "networking.k8s.io", "networkpolicies"),
        ("Secret", "", "secrets"),
    ];
    let mouse = json!({"kind": "Mouse.example.com", "resource": "mice"});
    let listed = json!([kinds[5].0, mouse, kinds[3].0, kinds[2].0, kinds[1].0]);
    let objects = HELM_4.render(&json!({"allowedKinds": listed})).await;

    let pod = &find(&objects, "Deployment", "confed")["spec"]["template"]["spec"];
    let arguments = pod["containers"][0]["args"].as_array().unwrap();
    let flags = arguments.iter().filter_map(|it| it.as_str()?.strip_prefix("--allow-kind="));
    assert_eq!(flags.collect::<Vec<_>>(), kinds.map(|(kind, ..)| kind));

    let rules = find(&objects, "ClusterRole", "confed:operator")["rules"].as_array().unwrap();
    let reading = kinds.map(|(_, group, resource)| {
        json!({"apiGroups": [group], "resources": [resource], "verbs": ["get", "list", "watch"]})
    });
    assert!(rules.ends_with(&reading), "{rules:#?}");
}

#[tokio::test]
async fn the_monitor_selects_the_service_and_the_service_selects_the_pods() {
    let objects = HELM_4.render(&everything()).await;
    let selects = |selector: &Value, object: &Value| {
        let labels = &object["metadata"]["labels"];
        selector.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
    };
    let pod = &find(&objects, "Deployment", "confed")["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    let service = find(&objects, "Service", "confed-metrics");
    let monitor = &find(&objects, "ServiceMonitor", "confed")["spec"];
    let policy = &find(&objects, "NetworkPolicy", "confed")["spec"];

    assert!(selects(&monitor["selector"]["matchLabels"], service));
    assert!(selects(&service["spec"]["selector"], pod));
    assert!(selects(&policy["podSelector"]["matchLabels"], pod));
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(service["spec"]["ports"][0]["targetPort"], container["ports"][0]["name"]);
    assert_eq!(policy["ingress"][0]["ports"][0]["port"], container["ports"][0]["name"]);
    assert_eq!(container["ports"][0]["containerPort"], 9090);
    assert!(container["args"].as_array().unwrap().contains(&json!("--listen=[::]:9090")));
}

#[tokio::test]
async fn rules_and_dashboards_pass_through_helm_with_their_own_templates_intact() {
    let objects = HELM_4.render(&everything()).await;
    let read = |path: &str| fs::read_to_string(repository().join("config").join(path)).unwrap();

    let mut rules = yaml(&read("alerts/rules.yaml"));
    for group in rules["groups"].as_array_mut().unwrap() {
        for rule in group["rules"].as_array_mut().unwrap() {
            let anchor = rule["alert"].as_str().unwrap().to_lowercase();
            rule["annotations"]["runbook_url"] =
                format!("https://example.com/runbooks#{anchor}").into();
        }
    }
    assert_eq!(find(&objects, "PrometheusRule", "confed")["spec"], rules);

    for name in ["confed-fleet.json", "confed-member.json"] {
        let shipped = &find(&objects, "ConfigMap", "confed-dashboards")["data"][name];
        assert_eq!(*shipped, read(&format!("dashboards/{name}")));
    }
}

#[tokio::test]
async fn the_optional_parts_can_be_left_out() {
    let values = json!({
        "crds": {"install": false},
        "tenancy": {"admissionPolicy": false},
        "podDisruptionBudget": {"enabled": false},
    });
    let objects = HELM_4.render(&values).await;
    let mut kinds: Vec<_> = objects.iter().map(|it| it["kind"].as_str().unwrap()).collect();
    kinds.dedup();
    let essential = "ServiceAccount ConfigMap ClusterRole ClusterRoleBinding Role RoleBinding Service Deployment";
    assert_eq!(kinds.join(" "), essential);
}
