//! Builds Cedar's request and entities from typed data. Cedar's JSON form is never used, because it
//! gives keys such as `__entity` a meaning. A proposal's hints, confidence and rationale are omitted.

use std::collections::{BTreeSet, HashSet};

use cedar_policy::{Context, Entities, Entity, EntityTypeName, EntityUid, Request};
use serde::Serialize;

use super::clock::PolicyTime;
use super::input_value::{Attributes, InputValue, build_uid, convert_attributes};
use super::references::ReferencedAttributes;
use super::schema::Field;
use super::simple_command::SimpleCommand;
use super::values::{InexactValue, convert_arguments, convert_record};
use crate::kernel::{Agent, FactSnapshot, Intent, Person, TotalUsage};

/// The inputs of one policy evaluation.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct PolicyRequest<'a> {
    /// The requester, or for the action `review` the candidate reviewer.
    pub principal: (&'a str, &'a Person),
    pub requester: (&'a str, &'a Person),
    pub agent: Option<(&'a str, &'a Agent)>,
    pub intent: &'a Intent,
    /// The resource's version and facts, or `None` if it was not found.
    pub fact_snapshot: Option<&'a FactSnapshot>,
    pub budget: Option<i64>,
    pub totals: &'a [TotalUsage],
    pub acknowledged: bool,
    pub approver_count: usize,
    pub approver_roles: &'a BTreeSet<String>,
    pub time: PolicyTime<'a>,
}

/// The parts of a `PolicyRequest` that the rules of one action reference.
pub(super) struct PolicyInput<'a> {
    pub principal: InputEntity<'a>,
    /// `None` if the requester is the principal.
    pub requester: Option<InputEntity<'a>>,
    pub resource: InputEntity<'a>,
    /// Every attribute of `context` but `budget`.
    pub context: Attributes<'a>,
    pub budget: Option<i64>,
}

#[derive(Serialize)]
pub(super) struct InputEntity<'a> {
    pub id: &'a str,
    pub attributes: Attributes<'a>,
}

/// Converts a `PolicyRequest` to Cedar's input for the rules of one action.
pub(super) struct InputBuilder {
    pub action: EntityUid,
    pub references: ReferencedAttributes,
    fact_fields: Vec<Field>,
    person_type: EntityTypeName,
    resource_type: EntityTypeName,
}

impl InputBuilder {
    pub fn new(action_name: &str, fact_fields: Vec<Field>) -> Option<Self> {
        Some(Self {
            action: build_uid(&"Action".parse().ok()?, action_name),
            references: ReferencedAttributes::default(),
            fact_fields,
            person_type: "Person".parse().ok()?,
            resource_type: "Resource".parse().ok()?,
        })
    }

    /// Returns `None` if a referenced value has no Cedar form, such as an integer beyond `Long`.
    pub fn select_input<'a>(
        &'a self,
        request: &PolicyRequest<'a>,
        argument_fields: &'a [Field],
    ) -> Option<PolicyInput<'a>> {
        let requester = match request.requester.0 == request.principal.0 {
            true => None,
            false => Some(self.select_person(request.requester)?),
        };
        Some(PolicyInput {
            principal: self.select_person(request.principal)?,
            requester,
            resource: self.select_resource(request)?,
            context: self.select_context(request, argument_fields)?,
            budget: request.budget.filter(|_| self.references.includes_attribute("budget")),
        })
    }

    /// Converts `input` to Cedar's types.
    pub fn convert_input(&self, input: PolicyInput<'_>) -> Option<(Request, Entities)> {
        let PolicyInput { principal, requester, resource, mut context, budget } = input;
        let build_entity = |entity_type, InputEntity { id, attributes }: InputEntity<'_>| {
            let attributes = convert_attributes(attributes, &self.person_type)?;
            Entity::new(build_uid(entity_type, id), attributes, HashSet::new()).ok()
        };
        let principal = build_entity(&self.person_type, principal)?;
        let resource = build_entity(&self.resource_type, resource)?;
        context.extend(budget.map(|budget| ("budget", InputValue::Long(budget))));
        let context =
            Context::from_pairs(convert_attributes::<Vec<_>>(context, &self.person_type)?).ok()?;
        let request =
            Request::new(principal.uid(), self.action.clone(), resource.uid(), context, None);
        let mut entities = vec![principal, resource];
        if let Some(requester) = requester {
            entities.push(build_entity(&self.person_type, requester)?);
        }
        Some((request.ok()?, Entities::from_entities(entities, None).ok()?))
    }

    pub fn convert_arguments<'a>(
        &self,
        request: &PolicyRequest<'a>,
        fields: &'a [Field],
    ) -> Result<InputValue<'a>, InexactValue> {
        convert_arguments(&request.intent.content().arguments, fields, &self.references.arguments)
    }

    pub fn convert_facts<'a>(
        &'a self,
        request: &PolicyRequest<'a>,
    ) -> Result<InputValue<'a>, InexactValue> {
        let get_fact = |name: &str| request.fact_snapshot?.facts.get(name);
        convert_record(&get_fact, &self.fact_fields, &self.references.facts)
    }

    /// Calls `convert` and adds its result to `attributes`, if a rule references `name`.
    fn add_attribute<'a>(
        &self,
        attributes: &mut Attributes<'a>,
        name: &'a str,
        convert: impl FnOnce() -> Option<InputValue<'a>>,
    ) -> Option<()> {
        if self.references.includes_attribute(name) {
            attributes.push((name, convert()?));
        }
        Some(())
    }

    fn select_context<'a>(
        &self,
        request: &PolicyRequest<'a>,
        argument_fields: &'a [Field],
    ) -> Option<Attributes<'a>> {
        let convert_count = |count: usize| count.try_into().ok().map(InputValue::Long);
        let ingress = if request.agent.is_some() { "AiProposal" } else { "HumanApi" };
        let (intent, mut attributes) = (request.intent, Attributes::new());
        let context = &mut attributes;
        self.add_attribute(context, "requester", || Some(InputValue::Person(request.requester.0)))?;
        self.add_attribute(context, "tool", || {
            Some(InputValue::from_text(&intent.content().tool))
        })?;
        self.add_attribute(context, "ingress", || Some(InputValue::from_text(ingress)))?;
        self.add_attribute(context, "warnings", || convert_count(intent.warning_count()))?;
        self.add_attribute(context, "approvers", || convert_count(request.approver_count))?;
        self.add_attribute(context, "approver_roles", || {
            Some(InputValue::from_texts(request.approver_roles))
        })?;
        self.add_attribute(context, "now", || Some(request.time.convert_now()))?;
        self.add_attribute(context, "local_time", || Some(request.time.convert_local_time()))?;
        self.add_attribute(context, "acknowledged", || {
            Some(InputValue::Boolean(request.acknowledged))
        })?;
        self.add_attribute(context, "arguments", || {
            self.convert_arguments(request, argument_fields).ok()
        })?;
        if self.references.includes_attribute("simple_command")
            && let Some(name) = &intent.declaration().arguments.shell_command
            && let Some(command) = SimpleCommand::parse(intent.content().string(name))
        {
            context.push(("simple_command", convert_simple_command(command)));
        }
        self.add_attribute(context, "totals", || {
            let convert_total =
                |total: &'a TotalUsage| Some((&*total.name, InputValue::Decimal(total.value?)));
            Some(InputValue::Record(request.totals.iter().filter_map(convert_total).collect()))
        })?;
        if let Some((id, agent)) = request.agent {
            self.add_attribute(context, "agent", || {
                let fields = [("id", id), ("version", &agent.version), ("purpose", &agent.purpose)];
                let fields = fields.map(|(name, text)| (name, InputValue::from_text(text)));
                Some(InputValue::Record(fields.into()))
            })?;
        }
        Some(attributes)
    }

    fn select_resource<'a>(&'a self, request: &PolicyRequest<'a>) -> Option<InputEntity<'a>> {
        let (id, snapshot) = (&request.intent.content().resource, request.fact_snapshot);
        let version = snapshot.map_or("", |snapshot| &snapshot.version);
        let mut entity = InputEntity { id, attributes: Attributes::new() };
        let attributes = &mut entity.attributes;
        self.add_attribute(attributes, "id", || Some(InputValue::from_text(id)))?;
        self.add_attribute(attributes, "version", || Some(InputValue::from_text(version)))?;
        self.add_attribute(attributes, "found", || Some(InputValue::Boolean(snapshot.is_some())))?;
        self.add_attribute(attributes, "facts", || self.convert_facts(request).ok())?;
        if let Ok(serial) = version.parse() {
            self.add_attribute(attributes, "serial", || Some(InputValue::Long(serial)))?;
        }
        Some(entity)
    }

    fn select_person<'a>(&self, (id, person): (&'a str, &'a Person)) -> Option<InputEntity<'a>> {
        let mut entity = InputEntity { id, attributes: Attributes::new() };
        let attributes = &mut entity.attributes;
        self.add_attribute(attributes, "id", || Some(InputValue::from_text(id)))?;
        self.add_attribute(attributes, "tenant", || Some(InputValue::from_text(&person.tenant)))?;
        self.add_attribute(attributes, "roles", || Some(InputValue::from_texts(&person.roles)))?;
        self.add_attribute(attributes, "entitlements", || {
            Some(InputValue::from_texts(&person.entitlements))
        })?;
        Some(entity)
    }
}

fn convert_simple_command(command: SimpleCommand) -> InputValue<'static> {
    let (line, first_argument) = (command.format_line(), command.arguments.first().cloned());
    InputValue::Record(vec![
        ("program", InputValue::from_text(command.program)),
        ("arguments", InputValue::from_texts(command.arguments)),
        ("first_argument", InputValue::from_text(first_argument.unwrap_or_default())),
        ("line", InputValue::from_text(line)),
    ])
}
