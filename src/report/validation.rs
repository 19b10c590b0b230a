//! What `validate cluster` prints for a person, laid out as kOps has it.

use super::table::Table;
use crate::health::validation::Validation;

pub fn render(validation: &Validation, wide: bool, width: Option<usize>) -> String {
    let columns = ["NAME", "ROLE", "READY", "ZONE", "HOSTNAME"];
    let shown = if wide { columns.len() } else { 3 };
    let mut nodes = Table::new(&columns[..shown]);
    for node in &validation.nodes {
        let cells = [
            &node.name,
            node.role,
            &node.status,
            &node.zone,
            &node.hostname,
        ];
        nodes.row(cells[..shown].iter().map(|&it| it.to_owned()).collect());
    }
    let nodes = if validation.nodes.is_empty() {
        "No nodes have joined\n".to_owned()
    } else {
        nodes.render(width)
    };
    if validation.failures.is_empty() {
        return format!("NODE STATUS\n{nodes}\nYour cluster is ready\n");
    }

    let mut failures = Table::new(&["KIND", "NAME", "MESSAGE"]);
    for failure in validation.failures.iter().cloned() {
        failures.row(vec![failure.kind, failure.name, failure.message]);
    }
    let failures = failures.render(width);
    format!("NODE STATUS\n{nodes}\nVALIDATION ERRORS\n{failures}\nValidation Failed\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::health::validation::Validator;

    #[test]
    fn failures_follow_the_nodes() {
        let mut validator = Validator::default();
        validator.add_node(&json!({
            "metadata": {"name": "a", "labels": {"topology.kubernetes.io/zone": "z"}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        assert_eq!(
            render(&validator.clone().finish(), true, None),
            "NODE STATUS\n\
             NAME  ROLE  READY  ZONE  HOSTNAME\n\
             a     node  True   z     -\n\n\
             Your cluster is ready\n"
        );
        validator.add_failure("Addon", "dns", "it is down".to_owned());
        assert_eq!(
            render(&validator.finish(), false, None),
            "NODE STATUS\n\
             NAME  ROLE  READY\n\
             a     node  True\n\n\
             VALIDATION ERRORS\n\
             KIND   NAME  MESSAGE\n\
             Addon  dns   it is down\n\n\
             Validation Failed\n"
        );
    }
}
