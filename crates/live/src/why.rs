//! Reads the cluster once, for `why`.

use holdfast_codec::Interner;
use holdfast_kube::list::list;
use holdfast_kube::runtime::run_to_end;
use holdfast_kube::{Access, Error, failed};
use holdfast_ledger::{Excerpt, Query, Question, Witness};
use holdfast_model::{Kind, Name, Pod, Set, Store};
use http::StatusCode;

use crate::objects::{requests_for, to_object};
use crate::queries;

/// The objects that `why` read from the cluster.
pub struct ClusterObjects {
    /// The pods that the question may concern, with their owners, and all nodes.
    pub cluster: Store,
    /// The namespace of the kubeconfig's context.
    pub namespace: Name,
    /// The optional kinds that could not be listed for lack of permission.
    pub withheld: Vec<Kind>,
}

/// `None` if the cluster has no ledger, and otherwise its answer or why there is none.
pub fn ask_ledger(access: &Access, query: &Query) -> Result<Option<Result<Excerpt, String>>, Error> {
    run_to_end(async { Ok(queries::ask(&access.connect().await?.0, query).await) })
}

pub fn list_for_question(access: &Access, question: &Question) -> Result<ClusterObjects, Error> {
    run_to_end(async {
        let (client, _) = access.connect().await?;
        let (mut cluster, mut withheld) = (Store::default(), Vec::new());
        let mut interner = Interner::default();
        let mut namespace = question.namespace.clone().unwrap_or_default();
        for kind in Witness::REQUIRED_KINDS.into_iter().chain(Witness::OPTIONAL_KINDS) {
            let fields = match &question.target {
                Some(target) if kind == Kind::Pod => target.pod_selector(),
                _ => None,
            };
            let is_optional = Witness::OPTIONAL_KINDS.contains(&kind);
            let convert = |item| to_object(kind, item, &mut interner);
            match list(&client, &requests_for(kind, &namespace), fields, convert).await {
                Ok((objects, _)) => objects.into_iter().for_each(|object| drop(cluster.put(object))),
                Err(cause) => match cause.status() {
                    Some(StatusCode::FORBIDDEN) if is_optional => withheld.push(kind),
                    Some(StatusCode::NOT_FOUND) if kind == Kind::DisruptionLimit => {}
                    _ => return Err(failed(format!("list {}", kind.plural()), cause)),
                },
            }
            if kind == Kind::Pod {
                let namespaces: Set<&Name> = cluster.all::<Pod>().map(|pod| pod.meta.namespace()).collect();
                if namespaces.len() == 1 {
                    namespace = namespaces[0].clone();
                }
            }
        }
        Ok(ClusterObjects { cluster, namespace: client.default_namespace().into(), withheld })
    })
}
