//! One manifest for both a cluster that installs a chart and one that upgrades to it.

use serde_json::Value;

use super::document::Document;
use crate::addon::hooks::HOOK_ANNOTATION;
use crate::addon::manifest::ONLY_ON_ANNOTATION;

const INSTALL: &str = "install";
const UPGRADE: &str = "upgrade";

/// Whether it is an ordinary object, or a hook for this operation.
fn takes_part_in(document: &Document, operation: &str) -> bool {
    let events = document.annotation(HOOK_ANNOTATION).to_ascii_lowercase();
    events.is_empty() || events.contains(&format!("-{operation}"))
}

fn only_on(mut document: Document, operation: &str, other: &str) -> Document {
    if takes_part_in(&document, other) {
        document.annotate(ONLY_ON_ANNOTATION, operation);
    }
    document
}

/// The objects of an install that an upgrade would have too if the chart rendered them.
pub fn missing_from<'a>(install: &'a [Document], upgrade: &[Document]) -> Vec<&'a Document> {
    let is_missing = |document: &&Document| {
        takes_part_in(document, INSTALL)
            && takes_part_in(document, UPGRADE)
            && !upgrade.iter().any(|it| it.is_same_object(document))
    };
    install.iter().filter(is_missing).collect()
}

/// Hooks that neither operation runs are left out.
pub fn merged(mut install: Vec<Document>, mut upgrade: Vec<Document>) -> Vec<Document> {
    install.retain(|it| takes_part_in(it, INSTALL));
    upgrade.retain(|it| takes_part_in(it, UPGRADE));
    let mut documents = Vec::new();
    for document in install {
        let twin = upgrade.iter().position(|it| it.is_same_object(&document));
        match twin.map(|position| upgrade.remove(position)) {
            Some(twin) if twin.value() == document.value() => documents.push(document),
            twin => {
                documents.push(only_on(document, INSTALL, UPGRADE));
                documents.extend(twin.map(|it| only_on(it, UPGRADE, INSTALL)));
            }
        }
    }
    let rest = upgrade.into_iter();
    documents.extend(rest.map(|it| only_on(it, UPGRADE, INSTALL)));
    documents
}

/// The objects of a file as the chart gave them, with those that only an install has at the end.
pub fn unmerged(documents: &[Document]) -> Vec<Document> {
    let mut documents = documents.to_vec();
    documents.sort_by_key(|it| it.annotation(ONLY_ON_ANNOTATION) == INSTALL);
    for document in &mut documents {
        if !document.annotation(ONLY_ON_ANNOTATION).is_empty()
            && let Value::Object(annotations) = &mut document.value_mut()["metadata"]["annotations"]
        {
            annotations.remove(ONLY_ON_ANNOTATION);
        }
    }
    documents
}
