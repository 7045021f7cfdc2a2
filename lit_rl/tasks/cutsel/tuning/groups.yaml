# The settings that the policy chooses among: for each group, its choices beside `stock`.
# `task.groups` adds to this table in the same form, and `task.frozen_groups` takes from it.
#
# A name with * stands for all of SCIP's own parameters that match, except those of plugins that
# are off by default. `emphasis` is one of SCIP's presets. Where two groups set one parameter,
# the later one wins. No choice may silence a plugin of the caller's: so plugins are switched off
# one by one, the cut pool stays on, and a default rule is moved down rather than another moved up.
tree_cuts:
  "off":
    separating/*/freq: 0
    constraints/*/sepafreq: 0
rounds:
  "off":
    separating/*/freq: -1
    constraints/*/sepafreq: -1
  "1": {separating/maxroundsroot: 1}
  "3": {separating/maxroundsroot: 3}
  "6": {separating/maxroundsroot: 6}
  "12": {separating/maxroundsroot: 12}
  "25": {separating/maxroundsroot: 25}
stalling: # how many root rounds may pass with no gain in the bound
  "2": {separating/maxstallroundsroot: 2}
parallel_cuts: # by default SCIP keeps only cuts that are almost orthogonal to each other
  kept: {cutselection/hybrid/minorthoroot: 0.1, cutselection/hybrid/minortho: 0.1}
aggregation:
  light:
    separating/aggregation/maxroundsroot: 5
    separating/aggregation/maxtriesroot: 100
    separating/aggregation/maxaggrsroot: 3
    separating/aggregation/maxsepacutsroot: 200
  "off":
    separating/aggregation/freq: -1
    separating/cmir/freq: -1
    separating/flowcover/freq: -1
    separating/knapsackcover/freq: -1
  often: # also when `rounds` has switched all others off
    separating/aggregation/freq: 3
    separating/cmir/freq: 3
    separating/flowcover/freq: 3
mir_scalings:
  few: {separating/aggregation/maxtestdelta: 3, separating/aggregation/trynegscaling: false}
gomory:
  "off": {separating/gomory/freq: -1, separating/gomorymi/freq: -1, separating/strongcg/freq: -1}
zerohalf:
  "off": {separating/zerohalf/freq: -1}
clique:
  "off": {separating/clique/freq: -1}
impliedbounds:
  "off": {separating/impliedbounds/freq: -1}
mcf:
  "off": {separating/mcf/freq: -1}
other_separators:
  "off":
    separating/disjunctive/freq: -1
    separating/flower/freq: -1
    separating/minor/freq: -1
    separating/mixing/freq: -1
    separating/rapidlearning/freq: -1
    separating/rlt/freq: -1
heuristics:
  fast: {emphasis: heuristics fast}
  "off": {emphasis: heuristics off}
sub_mips:
  "off":
    heuristics/alns/freq: -1
    heuristics/crossover/freq: -1
    heuristics/gins/freq: -1
    heuristics/lpface/freq: -1
    heuristics/rens/freq: -1
    heuristics/rins/freq: -1
diving:
  "off": {heuristics/*diving/freq: -1}
  often: # also when `heuristics` has switched all others off
    heuristics/guideddiving/freq: 3
    heuristics/guideddiving/freqofs: 0
    heuristics/pscostdiving/freq: 3
    heuristics/pscostdiving/freqofs: 0
first_heuristics: # those that run before the first LP
  "off":
    heuristics/clique/freq: -1
    heuristics/locks/freq: -1
    heuristics/shiftandpropagate/freq: -1
    heuristics/vbounds/freq: -1
presolving:
  fast: {emphasis: presolving fast}
  "off": {emphasis: presolving off}
restarts:
  "off": {presolving/maxrestarts: 0, estimation/restarts/restartpolicy: "n"}
branching:
  reliable_1: {branching/relpscost/maxreliable: 1.0}
  light:
    branching/relpscost/maxreliable: 1.0
    branching/relpscost/initcand: 10
    branching/relpscost/inititer: 20
    branching/relpscost/maxlookahead: 3
    branching/relpscost/sbiterofs: 1000
    branching/relpscost/sbiterquot: 0.1
  pscost: {branching/relpscost/priority: 1999}
strong_branching_propagation:
  "off": {branching/relpscost/maxproprounds: 0, branching/relpscost/probingbounds: false}
conflicts:
  "off": {conflict/enable: false}
symmetry:
  "off": {misc/usesymmetry: 0}
node_selection:
  best_bound: {nodeselection/estimate/stdpriority: 99999}
  depth_first: {nodeselection/estimate/stdpriority: 199999, nodeselection/dfs/stdpriority: 200000}
pricing:
  devex: {lp/pricing: d}
  quick_steep: {lp/pricing: q}
