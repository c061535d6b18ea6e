# These rules hand a run's weights and trials to the user's own rules, under the run's name.


rule copy_prior:
    """Copy the weights of a run's prior."""
    input:
        prior=bridge.input("prior_file", "prior"),
        made=bridge.made_files("prior_file"),
    output:
        bridge.patterns["prior_file"],
    log:
        "results/logs/copy_prior/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("prior_file"),
    shell:
        "{params.step} --log {log:q}"


rule copy_posterior:
    """Copy the means and widths of a run's posterior."""
    input:
        posterior=bridge.input("posterior_file", "weights"),
        made=bridge.made_files("posterior_file"),
    output:
        bridge.patterns["posterior_file"],
    log:
        "results/logs/copy_posterior/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("posterior_file"),
    shell:
        "{params.step} --log {log:q}"


rule list_trials:
    """Write a run's trials as a table, with a row for each trial at each radius."""
    input:
        trials=bridge.input("trial_table", "trials"),
        made=bridge.made_files("trial_table"),
    output:
        bridge.patterns["trial_table"],
    log:
        "results/logs/list_trials/{name}.log",
    wildcard_constraints:
        name=bridge.name_pattern,
    localrule: True
    conda:
        bridge.environment
    params:
        step=bridge.command("trial_table"),
    shell:
        "{params.step} --log {log:q}"
