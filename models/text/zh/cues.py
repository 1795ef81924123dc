"""What surrounds a number and decides how it is read: units, measure words and other cues.

Words are listed in both scripts, because Cantonese text is not simplified.
"""

import re

from stretto.models.text.cjk import units
from stretto.models.text.tables import word_map, word_set

UNITS, CURRENCIES = units.UNITS["zh"], units.CURRENCIES["zh"]
RATIOS = word_map("% 百分之, ‰ 千分之")
OPERATORS = word_map("+ 加, - 减, * 乘, x 乘, X 乘, / 除以, <= 小于等于, >= 大于等于")

MEASURE = (
    "(?:[个個位名人口只隻头頭匹条條张張本件次回遍趟场場家间間所座栋棟台辆輛架艘部套份篇首句段封"
    "支枝根把块塊片颗顆粒朵棵株杯瓶碗盘盤盒箱包袋桶双雙对對种種类類项項组組批倍步页頁笔筆门門节節"
    "岁歲年天日周週晚秒点點元角毛蚊斤克吨噸米里升尺寸亩畝瓦伏度分户戶票字万萬亿億千百多余餘]"
    "|小时|小時|星期|公[里斤升顷頃]|[厘毫微纳納][米升克秒安]|[平立]方|[美欧歐港韩韓][元币幣]"
    "|英[镑鎊里寸尺])"
)
# These name a position, so their 2 stays 二.
_RANK = "(?:年[级級]|分之|[月号號楼樓层層级級期章届屆])"
_ROOM = "(?:室|房|[号號]房)"
CODE_CUE = re.compile(
    r"(?:[号號码碼]|电话|電話|手机|手機|热线|熱線|[拨撥]打?|致[电電]|[邮郵][编編]|房[间間]|航班"
    r"|[传傳]真"
    r"|[订訂运運]?[单單]|微信|[账帳][户戶]|身份[证證]|[车車][次牌]|分[机機]|座[机機]"
    r"|[联聯][系繫絡]|波音)"
    r"[是为為係: ]{0,3}$|[A-Za-z*#]$"
)
# Services, programmes and dates that are known by their digits.
NAMED = word_set(
    """
    110 112 114 119 120 122 211 315 404 520 618 911 985 996 999 10010 10086 11185 12110 12123 12306
    12315 12320 12333 12345 12366 12377 12388 95588 95533 95555 95566 95598 95599 96110
    """
)
ALWAYS_NAMED = NAMED - word_set("110 112 114 120 122 315 404 520 999 10010 12345 11185")
CALL_CUE = re.compile(
    r"(?:打[了过過个個给給咗]?|叫[了咗]?|呼叫|[报報][了咗]?|通知|call) ?"
    r"(?:\d{3,5} ?(?:或者?|[和及、/]|同埋?|[还還]是) ?){0,3}$"
)
NAMING = re.compile(
    r" ?(?:高校|大[学學]|院校|名校|工程|[计計][划劃]|[医醫]院|部[队隊]|[国國省]道|事件|工作制"
    r"|[错錯][误誤]|[页頁]面"
    r"|次(?:列[车車]|航班|高[铁鐵]|[动動][车車])|路(?:公交|[车車]|巴士)|[报報]警|急救|救[护護]"
    r"|[热熱][线線]|[电電][话話]|客服|指[挥揮]"
    r"|民警|警|消防|[网網]站|平台|晚[会會]|大促|[购購]物|表白|快[乐樂]|[毕畢][业業]|[硕碩]士|本科|[学學]生)"
)
QUANTITY_CUE = re.compile(
    r"(?:[第共约約达達计計了有过過于於]|人口|金[额額]|[总總][数數额額]|[数數]量)[是为為: ]{0,2}$"
)
MONEY_CUE = re.compile(
    "薪|收入|工[资資]|粉|播放|[点點][赞讚]|[阅閱][读讀]|[销銷]量|[价價]|存|首付|[预預]算|[贷貸]"
    "|[赚賺]|花了|彩[礼禮]|[块塊元]|人民[币幣]"
)
POWER_CUE = re.compile("功[率耗]|充|[灯燈]|[电電][源机機器]|[输輸]出|瓦|音箱")
PRESSURE_CUE = re.compile("血[压壓]|毫米汞柱")
SCORE_CUE = re.compile(r"比[分例数數][是为為係: ]{0,3}$")
RESULT = re.compile(
    " ?(?:[获獲战戰大小险險完惜告]?[胜勝负負败敗]|[战戰逼]?平|不[敌敵]|[击擊][败敗]|[领領]先"
    "|落[后後]|[输輸赢贏])"
)
AFTER_SHORT_YEAR = re.compile(
    r"年(?:\d\d?月|[一二三四五六七八九十]{1,2}月|出生|(?<=[6-9][1-9]年)的(?![\u4e00-\u9fff])"
    r"|生[的人]|[毕畢][业業]|入[学學职職]"
    r"|[底初末春夏秋冬]|世界杯|[奥奧][运運]|的[时時]候)"
    r"|[级級届屆](?:[学學新]生|[毕畢][业業]|本科|校友)"
)
AFTER_DURATION = re.compile(
    "年(?:[前后後来來间間了]|以[来來上前后後]|之|的?(?:[历歷]史|[时時][间間])|[产產][权權])"
)
ORDINAL_CUE = re.compile("第 ?$")
REIGN_CUE = re.compile("(?:民[国國]|公元前?|昭和|平成|康熙|乾隆|光[绪緒]) ?$")
HALF_OF_DAY = re.compile("(?:[午晨]|[早晚]上) ?$")
AMOUNT_CUE = re.compile(
    r"(?:[价價格分数數量额額共约約达達计計于於]|超[过過]|[-+×÷=加减減乘])[是为為: ]{0,2}$"
)
MONTH_CUE = re.compile("(?<![个個])月 ?$")
DURATION_CUE = re.compile("[了约約近达達过過有今期续續] ?$")

YEAR = r"(?:1\d|2[01])\d\d"
CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"
TO = r" ?[-~–—] ?"
COUNTED = re.compile(rf"(?:到\d{{1,2}})? ?{MEASURE}")
DAY = re.compile(r"(?:到\d{1,2})? ?日")
AGO = re.compile("年(?:前|以前|之久|的?[历歷]史)")
RANKED = re.compile(f" ?{_RANK}")
CONTINUED = re.compile(r"\.\d| ?[-~%‰A-Za-z]")
HOUSED = re.compile(f" ?{_ROOM}")
