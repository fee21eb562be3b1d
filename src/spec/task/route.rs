//! Choosing each token's experts.

use super::{Described, Needed, expect_experts, expect_float};
use crate::base::{DataType, Result, ensure};
use crate::spec::Role;

/// How a router's logits become each token's experts and their weights.
///
/// Each logit gives a score. The `top` experts with the highest scores are chosen, the best first, and their
/// scores are their weights. Of equal ones the lowest ids win, and NaN ranks last.
///
/// ```
/// # use warpweft::Routing;
/// let mixtral = Routing::softmax(2).renormalized();
/// let deepseek_v3 = Routing::sigmoid(8).within_groups(8, 4).renormalized().scaled(2.5);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Routing {
    /// The experts that each token gets.
    pub top: usize,
    /// Whether a score is its logit's sigmoid, and not a softmax over all experts.
    pub is_sigmoid: bool,
    /// See [`Self::renormalized`].
    pub renormalizes: bool,
    /// See [`Self::scaled`].
    pub scale: f32,
    /// See [`Self::within_groups`].
    pub groups: usize,
    /// How many of those a token may use.
    pub kept_groups: usize,
}

impl Routing {
    /// Scores are a softmax over all experts.
    pub fn softmax(top: usize) -> Self {
        Self { top, is_sigmoid: false, renormalizes: false, scale: 1.0, groups: 1, kept_groups: 1 }
    }

    /// Each score is the sigmoid of its logit.
    pub fn sigmoid(top: usize) -> Self {
        Self { is_sigmoid: true, ..Self::softmax(top) }
    }

    /// Divides a token's weights by their sum. After [`Self::softmax`], that is a softmax of the chosen logits alone.
    pub fn renormalized(self) -> Self {
        Self { renormalizes: true, ..self }
    }

    /// Multiplies the weights, last of all.
    pub fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Cuts the experts into up to 32 equal `groups`, and chooses only within each token's best `kept` ones, as DeepSeek does.
    ///
    /// A group ranks by its best score or, beside a bias, by the sum of its best two.
    pub fn within_groups(self, groups: usize, kept: usize) -> Self {
        Self { groups, kept_groups: kept, ..self }
    }
}

/// From logits in [`Role::Input`] to i32 ids in [`Role::Output`] and f32 [`Role::OutputShares`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Route {
    /// The length of a row of logits.
    pub experts: usize,
    /// Their type: f16, bf16 or f32.
    pub logits: DataType,
    /// The type of the [`Role::Bias`], if there is one. It is added to the scores for choosing, but not for weighing.
    pub bias: Option<DataType>,
    /// The rule.
    pub routing: Routing,
}

impl Route {
    /// The most [groups](Routing::within_groups), so that each can have a lane of a warp.
    pub const MOST_GROUPS: usize = 32;
    /// What renormalising adds to a token's sum, so that scores of 0 give weights of 0.
    pub const EPSILON: f32 = 1e-20;
}

impl Described for Route {
    fn name(&self) -> &'static str {
        "routing"
    }

    fn validate(&self) -> Result<()> {
        let (experts, Routing { top, scale, groups, kept_groups: kept, .. }) = (self.experts, self.routing);
        expect_float(Role::Input, self.logits)?;
        self.bias.map_or(Ok(()), |data_type| expect_float(Role::Bias, data_type))?;
        expect_experts(experts)?;
        ensure!(scale.is_finite(), InvalidArgument, "the scale must be finite, not {scale}");
        ensure!(
            groups > 0 && experts.is_multiple_of(groups),
            InvalidArgument,
            "{experts} experts do not make {groups} equal groups"
        );
        let most = Self::MOST_GROUPS;
        ensure!(groups <= most, Unsupported, "{groups} groups of experts pass the limit of {most}");
        ensure!((1..=groups).contains(&kept), InvalidArgument, "{kept} of {groups} groups cannot be kept");
        let eligible = experts / groups * kept;
        ensure!(
            (1..=eligible).contains(&top),
            InvalidArgument,
            "a token must get from 1 to {eligible} experts, not {top}"
        );
        Ok(())
    }

    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed> {
        let choices = [batch, rows, self.routing.top];
        let mut operands = vec![
            Needed::new(Role::Input, self.logits, [batch, rows, self.experts]),
            Needed::new(Role::Output, DataType::I32, choices),
            Needed::new(Role::OutputShares, DataType::F32, choices),
        ];
        operands.extend(self.bias.map(|bias| Needed::new(Role::Bias, bias, [batch, 1, self.experts])));
        operands
    }
}
