# Recursions of many depths, which the shell enters in several ways.
descend() {
    if (($1)); then
        descend $(($1 - 1))
    else
        for i in {1..40}; do sum=$((sum + i)); done
    fi
}

for round in {1..400}; do
    descend $((round % 50))
    eval 'descend 30'
    case $round in *[05]) true && descend 40 ;; esac
done
