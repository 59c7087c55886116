# Reads the help of every command, and then prints the man page's frame with its @MARKS@ filled in.
# An option that several commands share is listed once, under its heading, with the names of those commands.

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    return text ~ /^\./ ? "\\&" text : text
}

function add_option(flag, value, meaning,    entry) {
    entry = ".TP\n\\fB" roff(flag) "\\fR" (value == "" ? "" : " \\fI" roff(value) "\\fR") "\n" roff(meaning)
    if ((heading, entry) in takers) {
        takers[heading, entry] = takers[heading, entry] ", " command
    } else {
        entries[heading, ++n_entries[heading]] = entry
        takers[heading, entry] = command
    }
}

function print_options(    h, e, entry) {
    for (h = 1; h <= n_headings; h++) {
        print ".SS " roff(headings[h])
        for (e = 1; e <= n_entries[headings[h]]; e++) {
            entry = entries[headings[h], e]
            print entry "\n.br\n[" roff(takers[headings[h], entry]) "]"
        }
    }
}

NR == FNR {
    if (/^eadem /) {
        command = $2
        usage = "\\fBeadem " roff(command) "\\fR" roff(substr($0, length("eadem " command) + 1)) "\n"
        synopsis = synopsis (synopsis == "" ? "" : ".br\n") usage
        commands = commands ".TP\n.B " roff(command) "\n"
    } else if (match($0, /^  (-[a-z]+, )?--[a-z0-9-]+ /)) {
        flag = substr($0, 3, RLENGTH - 3)
        value = meaning = substr($0, RLENGTH + 1)
        sub(/ .*/, "", value)
        sub(/^[^ ]* +/, "", meaning)
        add_option(flag, value, meaning)
    } else if (/^[^ ].*:$/) {
        heading = substr($0, 1, length($0) - 1)
        if (!(heading in n_entries)) {
            headings[++n_headings] = heading
            n_entries[heading] = 0
        }
    } else if (NF) {
        commands = commands roff($0) "\n"
    }
    next
}

!n_headings {
    print "man_page.awk: the help lists no command with options" >"/dev/stderr"
    exit 1
}

$0 == "@SYNOPSIS@" { printf "%s", synopsis; next }
$0 == "@COMMANDS@" { printf "%s", commands; next }
$0 == "@OPTIONS@" { print_options(); next }
{ sub(/@VERSION@/, version); print }
